"""Planning a GE graph takes time in proportion to its size, and large dumps are read quickly."""

import csv
from collections import deque

import pytest
from google.protobuf import text_format

import gepass
from gepass.driver.ascend_profile import read_ascend_profile
from gepass.targets.ge.encoding import load_model, save_model
from gepass.targets.ge.schema import ModelDef
from tests.benchmarks.goals import LEAST_ROUNDS
from tests.benchmarks.turns import inverses
from tests.support.ge_graphs import Dump, cores, on_cube

pytestmark = pytest.mark.bench

STREAMS = 8
NODES_A_SCOPE = 100


def layers(scopes):
    """Each scope spans two streams and waits for a third. Every other one must be split there."""
    dump, last = Dump().data("x"), "x"
    for scope in range(scopes):
        home, borrowed, other = ((scope + offset) % STREAMS for offset in range(3))
        for number in range(NODES_A_SCOPE - 8):
            name = f"layer{scope}/n{number}"
            if number == 30:
                dump.event(home, other).op(name, last, stream=other, **on_cube(8 + scope % 2))
                dump.event(other, home)
            else:
                stream = home if number < 60 else borrowed
                if number == 60:
                    dump.event(home, borrowed)
                dump.member(name, last, scope=f"layer{scope}", stream=stream, **on_cube(16))
            last = name
        dump.event(borrowed, other)
    return dump.output(last)


def test_ten_times_the_ge_graph(race, figure, tmp_path):
    chip = tmp_path / "chip.ge"
    chip.write_text(cores(24, 48))
    dump = layers(500)
    assert len(dump.model.graph[0].op) == 50_002
    large, small = dump.save(tmp_path / "large.air"), layers(50).save(tmp_path / "small.air")

    def plan(path):
        with gepass.compile(path, rules=[chip]) as compiled:
            return compiled.report()

    report = plan(large)
    assert len({kernel["stream"] for kernel in report["kernels"]}) == STREAMS
    assert len({kernel["scope"] for kernel in report["kernels"]} - {None}) == 500
    assert len(report["splits"]) == 250
    ratios = race(lambda: plan(large), lambda: plan(small), rounds=LEAST_ROUNDS)
    figure("GE: time for 50,000 nodes over that for 5,000", inverses(ratios), goal="<= 13")


def test_a_text_dump_of_10_mb(race, tmp_path):
    dump = layers(200)
    source, copy = dump.save(tmp_path / "dump.txt"), tmp_path / "copy.txt"
    assert source.stat().st_size > 10_000_000

    def in_python():
        copy.write_text(
            text_format.MessageToString(text_format.Parse(source.read_text(), ModelDef()))
        )

    race(lambda: save_model(load_model(source)[0], copy), in_python, goal=3, rounds=LEAST_ROUNDS)


def test_a_profile_of_a_million_rows(race, figure, benchmark, tmp_path):
    """The peer only splits the cells."""
    counters = ",".join(["0.25"] * 20)
    with (path := tmp_path / "op_summary.csv").open("w") as file:
        print(f"Model ID,Name,Type,Duration(us),Wait Time(us),{counters}", file=file)
        for row in range(1_000_000):
            print(f"1,layer/op{row % 5000},MatMul,{row % 97}.5,{row % 13},{counters}", file=file)

    def split():
        with path.open(newline="") as file:
            deque(csv.reader(file), maxlen=0)

    race(lambda: read_ascend_profile(path), split, rounds=LEAST_ROUNDS)
    figure("  seconds", benchmark.stats.stats.median, "<= 10")
