"""`gepass.install`, `gepass exec`, and the habits of stock's session that programs rely on."""

import json
import os
import pickle
import signal
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnxruntime import InferenceSession as ImportedEarlier

import gepass
from tests.drop_in.test_binding import INDICES, MODEL, X
from tests.support.plans import parse_model

STOCK = [onnxruntime.InferenceSession]  # In a list, where no installation finds it.
FEEDS = {"x": X, "i": INDICES}
ON_HOST = "param target: Engine = host\nrule r { match n: Neg  place n on target }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(MODEL)
    (tmp_path / "host.ge").write_text(ON_HOST)
    (tmp_path / "fails.ge").write_text('rule r { error "no good" }')
    return tmp_path


def test_an_installation_reaches_earlier_imports_and_can_be_undone():
    installation = gepass.install(rules="host.ge")
    for kind in (onnxruntime.InferenceSession, ImportedEarlier):
        assert kind("m.onnx").plan.report()["nodes"][0]["engine"] == "host"
    installation.undo()
    assert onnxruntime.InferenceSession is ImportedEarlier is STOCK[0]


def test_mistakes_in_the_rules_are_errors():
    with pytest.raises(gepass.GepassError, match=r"missing\.ge"):
        gepass.install("missing.ge")
    with gepass.install("fails.ge"), pytest.raises(gepass.GepassError, match="no good"):
        onnxruntime.InferenceSession("m.onnx")


def test_what_cannot_be_honoured_runs_on_stock_with_one_warning(folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "m.ort"
    for arguments, said in ((("m.onnx", options), "optimized_model"), (("m.ort",), "ORT format")):
        with gepass.install(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            session = onnxruntime.InferenceSession(*arguments)
            binding = onnxruntime.IOBinding(session)
            for name, value in FEEDS.items():
                binding.bind_cpu_input(name, value)
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            assert (session.run(["y"], FEEDS)[0] == binding.copy_outputs_to_cpu()[0]).all()
            assert session._providers == session.get_providers()
        assert [said in str(each.message) for each in caught] == [True]


def test_a_lora_adapter_makes_the_session_give_way():
    model = (
        "g (float[1] x, float[1] gain) => (float[1] y) <float[1] gain = {1}> { y = Mul(x, gain) }"
    )
    file, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    file.set_parameters({"gain": onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([9]))})
    file.export_adapter("a.onnx_adapter")
    adapter.Load("a.onnx_adapter")
    (options := onnxruntime.RunOptions()).add_active_adapter(adapter)
    with gepass.install():
        session = onnxruntime.InferenceSession(parse_model(model).SerializeToString())
    with pytest.warns(UserWarning, match="runs on stock"):
        assert session.run(None, {"x": np.float32([2])}, options) == [18]


def as_bytes(text):
    return parse_model(text).SerializeToString()


RESHAPE = as_bytes("g (float[N] x) => (float[2, 2] y) <int64[2] s = {2, 2}> { y = Reshape(x, s) }")
MISTAKES = {
    "no file": lambda kind: kind("missing.onnx"),
    "junk": lambda kind: kind(b"junk"),
    "no model": lambda kind: kind(3),
    "unknown op": lambda kind: kind(as_bytes("g (float[1] x) => (float[1] y) { y = Nope(x) }")),
    "no producer": lambda kind: kind(as_bytes("g (float[1] x) => (float[1] y) { y = Neg(w) }")),
    "missing input": lambda kind: kind(MODEL).run(None, {"x": X}),
    "extra input": lambda kind: kind(MODEL).run(None, FEEDS | {"w": X}),
    "wrong output": lambda kind: kind(MODEL).run(["w"], FEEDS),
    "wrong type": lambda kind: kind(MODEL).run(None, FEEDS | {"x": np.float64(X)}),
    "wrong rank": lambda kind: kind(MODEL).run(None, FEEDS | {"x": X[0]}),
    "wrong size": lambda kind: kind(MODEL).run(None, FEEDS | {"x": X.T}),
    "no array": lambda kind: kind(MODEL).run(None, FEEDS | {"x": "text"}),
    "bad index": lambda kind: kind(MODEL).run(None, FEEDS | {"i": np.int64([9])}),
    "bad reshape": lambda kind: kind(RESHAPE).run(None, {"x": X[0]}),
}


@pytest.mark.parametrize("engine", ["ort", "native"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_is_also_stocks(mistake, engine, folder):
    with pytest.raises(Exception, match=r"\w") as stocks:
        MISTAKES[mistake](STOCK[0])
    (folder / "r.ge").write_text(f"rule r {{ optional  match n  place n on {engine} }}")
    with pytest.raises(stocks.type) as ours:
        MISTAKES[mistake](lambda model: gepass.InferenceSession(model, rules="r.ge"))
    copy = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(copy, gepass.GepassError) and isinstance(copy, stocks.type)


class Picklable(gepass.InferenceSession):
    def __getstate__(self):
        return {"path": self._model_path, "providers": self._providers}

    def __setstate__(self, state):
        self.__init__(state["path"], providers=state["providers"])


def test_private_attributes_and_a_subclass_that_pickles():
    ours, stock = pickle.loads(pickle.dumps(Picklable("m.onnx"))), STOCK[0]("m.onnx")
    for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
        assert getattr(ours, name) == getattr(stock, name)
    assert [x.name for x in ours._inputs_meta] == [x.name for x in stock._inputs_meta]


def test_compile_takes_what_torch_exports():
    program = SimpleNamespace(
        model_proto=parse_model("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    )
    with gepass.compile(program) as plan:
        assert plan.run({"x": [2]})["y"] == -2


def execute(*arguments, **keywords):
    line = [sys.executable, "-m", "gepass", "exec", *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, **keywords)


PROGRAM = """
import subprocess, sys
from onnxruntime import InferenceSession
print(InferenceSession("m.onnx").plan.report()["nodes"][0]["engine"], *sys.argv[1:], flush=True)
if sys.argv[1:]:
    print(input(), sys.modules["sitecustomize"].OWN, file=sys.stderr)
    subprocess.run([sys.executable, "app.py"], check=True)
    sys.exit(7)
"""


def test_exec_reaches_children_and_passes_streams_and_status(folder):
    (folder / "app.py").write_text(PROGRAM)
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text("OWN = 'own'")
    environment = {**os.environ, "PYTHONPATH": str(folder / "site")}
    options = "host.ge", "--set", "target=native", "--report", "out/reports"
    program = sys.executable, "app.py", "--", "--set"
    done = execute(*options, "--", *program, input="typed\n", env=environment)
    assert (done.returncode, done.stderr) == (7, "typed own\n")
    assert done.stdout == "native -- --set\nnative\n"
    reports = sorted((folder / "out/reports").iterdir())
    assert [path.suffix for path in reports] == [".html", ".json"] * 2
    assert json.loads(reports[1].read_text())["model"] == "m.onnx"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM to die of")
def test_exec_passes_signals():
    done = execute("--", sys.executable, "-c", "import os; os.kill(os.getpid(), 15)")
    assert done.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["app.py"], 2, "after `--`"),
        (["--", "app.py"], 127, "python app.py"),
        (["missing.ge", "--", "python"], 2, "missing.ge"),
        (["fails.ge", "--", sys.executable, "app.py"], 1, "no good"),
    ],
)
def test_exec_says_what_is_wrong(folder, arguments, status, said):
    (folder / "app.py").write_text(PROGRAM)
    done = execute(*arguments)
    assert done.returncode == status and said in done.stderr
