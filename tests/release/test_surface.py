"""Today's gepass offers all that the latest release's manual showed."""

import json
from pathlib import Path

import pytest

from tests.release import surface

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_text("utf-8"))


def assert_takes_the_same_calls(before, now):
    positional = [name for name, kind, _ in before if kind.startswith("POSITIONAL")]
    still = [name for name, kind, _ in now if kind.startswith("POSITIONAL")]
    assert still[: len(positional)] == positional
    assert {name for name, _, _ in before} <= {name for name, _, _ in now}
    assert required(now) <= required(before)


def required(parameters):
    return {name for name, kind, default in parameters if not (default or kind.startswith("VAR"))}


@pytest.mark.parametrize("name", RELEASED["classes"])
def test_a_class_keeps_its_attributes_and_signatures(name):
    before, now = RELEASED["classes"][name], surface.python_api()["classes"][name]
    assert set(before["attributes"]) <= set(now["attributes"])
    assert set(now["abstract"]) <= set(before["abstract"])
    for method, parameters in before["methods"].items():
        assert_takes_the_same_calls(parameters, now["methods"][method])


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_a_function_keeps_its_signature(name):
    now = surface.python_api()["functions"][name]
    assert_takes_the_same_calls(RELEASED["functions"][name], now)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    assert set(RELEASED["commands"][command]) <= set(surface.flags(*command.split()))


@pytest.mark.parametrize("path", RELEASED["rules"])
def test_a_shipped_rule_file_keeps_its_params_and_rules(path):
    now = surface.rule_file(HERE.parents[1] / path)
    for kind, names in RELEASED["rules"][path].items():
        assert set(names) <= set(now[kind])
