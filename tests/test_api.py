"""The public surface. Whatever is listed here must keep working in every later release."""

import inspect

import numpy as np
import onnx
import pytest

import gepass
from gepass.cli import gepass as command_line
from tests.support.plans import parse_model
from tests.support.policies import CHAIN

PLANNING = "--set --disable-rule --exclude-engine --with-defaults --strict --threads --inputs --dim --static --compiled --profile --calibrate --allow-libraries"  # noqa: E501
FLAGS = {
    "run": f"{PLANNING} --json --verify --rtol --atol --reference --outputs -o --split"
    " --bundle --cpu --diff"
    " --exit-code --html --show",
    "accuracy": f"{PLANNING} --reference --min-sqnr --json --html",
    "explain": f"{PLANNING} --node --rule --scope --engine --all",
    "query": f"{PLANNING} -e",
    "bench": f"{PLANNING} --against --each-rule --rounds --min-speedup --json",
    "profile": f"{PLANNING} --runs --json --trace",
    "tune": f"{PLANNING} --seconds --min-sqnr -o",
    "exec": "--set --with-defaults --allow-libraries --report",
    "check": "",
    "test": "--allow-libraries",
    "fmt": "--check",
    "lsp": "--stdio",
    "engines": "--op --allow-libraries",
}


def public(thing):
    return " ".join(name for name in dir(thing) if not name.startswith("_"))


def test_commands_and_flags():
    found = {
        name: " ".join(flag for p in command.params for flag in p.opts if flag.startswith("-"))
        for name, command in command_line.commands.items()
    }
    assert found == FLAGS


def test_names():
    assert public(gepass) == (
        "CompiledPlan Device DeviceArray Engine Generators GepassError Graph InferenceSession "
        "Kernel Node OpInfo Plan ReassignPass Support Task Tensor compile install"
    )
    assert all(getattr(gepass, name).__name__ == name for name in gepass.__all__)
    assert public(gepass.CompiledPlan) == "close graph prepare report run save stats"
    assert " ".join(inspect.signature(gepass.compile).parameters) == (
        "model rules params dims threads passes generators allow_libraries compiled calibration"
    )


def test_no_rules_means_the_shipped_ones_and_an_empty_list_none():
    model = parse_model(CHAIN)
    with gepass.compile(model) as shipped, gepass.compile(model, []) as bare:
        assert (bool(shipped.report()["rules"]), bare.report()["rules"]) == (True, [])


def test_a_plan_from_start_to_end(tmp_path):
    rules = tmp_path / "rules.ge"
    rules.write_text('param op = "Abs"  rule r { match n  where n.op == op  place n on host }')
    model = parse_model(CHAIN)
    before = model.SerializeToString()
    with gepass.compile(model, [str(rules)], {"op": "Neg"}, {"N": 2}, threads=1) as plan:
        assert plan.stats()["compiles"] == 0
        np.testing.assert_allclose(plan.run({"x": np.float32([-1, 2])})["y"], np.tanh([0, 2]), 1e-6)
        assert (plan.stats()["compiles"], plan.stats()["live_bytes"]) == (3, 0)
        plan.save(tmp_path / "out.onnx")
    assert model.SerializeToString() == before
    labels = [node.metadata_props[0].value for node in onnx.load(tmp_path / "out.onnx").graph.node]
    assert labels == ["ort", "host", "ort", "ort"]
    with pytest.raises(gepass.GepassError, match="closed"):
        plan.run({"x": np.float32([1])})


def test_save_does_not_replace_the_model(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse_model(CHAIN), path)
    with gepass.compile(path, []) as plan, pytest.raises(gepass.GepassError, match="would replace"):
        plan.save(path)


@pytest.mark.parametrize(
    "arguments",
    [
        {"threads": 0},
        {"threads": 10**10},
        {"rules": [None]},
        {"rules": ["a\0.ge"]},
        {"model": b"bytes"},
        {"dims": {"N": -1}},
        {"dims": {"N": "2"}},
    ],
)
def test_a_wrong_argument_is_a_gepass_error(arguments):
    with pytest.raises(gepass.GepassError):
        gepass.compile(**{"model": parse_model(CHAIN), "rules": []} | arguments)
