"""The forms in which models are deployed. The shipped rules must slow none of them down."""

import pytest

import gepass
from tests.benchmarks.turns import runs_in_a_turn, seconds, stock_session, turn
from tests.support.models import GENAI_BUILDS, MINILM_FORMS, real_inputs, real_model
from tests.support.stock import assert_same, stock_values

pytestmark = pytest.mark.bench

GOAL = 0.95


@pytest.fixture
def compare(race, figure):
    def run(name, feeds):
        plan, session = gepass.compile(real_model(name)), stock_session(real_model(name))
        with plan:
            assert_same(plan.run(feeds), stock_values(session, feeds), 1e-3)
            turns = [feeds] * runs_in_a_turn(seconds(lambda: session.run(None, feeds)))
            stock = turn(lambda each: session.run(None, each), turns)
            race(turn(plan.run, turns), stock, goal=GOAL, rounds=25)
            figure("  kernels", len(plan.report()["kernels"]))

    return run


@pytest.mark.parametrize("length", [16, 128])
@pytest.mark.parametrize("name", ["minilm_quantised", *MINILM_FORMS])
def test_encoder(compare, name, length):
    compare(name, real_inputs(name, length))


@pytest.mark.parametrize(("length", "past"), [(1, 16), (1, 1000), (16, 0), (128, 0)])
@pytest.mark.parametrize("name", GENAI_BUILDS)
def test_decoder(compare, name, length, past):
    compare(name, real_inputs(name, length, past=past))
