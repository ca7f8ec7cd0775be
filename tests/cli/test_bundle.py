"""`--bundle`: what it writes, held against stock ONNX Runtime on the model itself."""

import json
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.drop_in import test_binding
from tests.planner.test_precision import language_model
from tests.support.bundles import library_of, open_bundle
from tests.support.plans import parse_model
from tests.support.small_decoder import generate, small_decoder
from tests.support.stock import assert_same, stock_session, stock_values

pytestmark = pytest.mark.skipif(
    not (shutil.which("cc") or shutil.which("gcc") or os.environ.get("CC")),
    reason="there is no C compiler",
)
NATIVE = 'rule all { match n  where supports(native, n)  place n on native  scope n as "all" }\n'
CUT = NATIVE + "rule cut { priority 1  match n: Tanh  pin n on ort }"


@pytest.fixture
def bundled(gepass):
    def make(model, rules=NATIVE, *more, folder="out"):
        onnx.save(model, "model.onnx")
        Path("r.ge").write_text(rules)
        result = gepass("run", "r.ge", "model.onnx", "--threads", 2, "--bundle", folder, *more)
        assert result.status == 0, result.err
        make.said = result.out
        return Path(folder).absolute()

    return make


def ids(*shape):
    return {"ids": np.random.default_rng(0).integers(0, 96, shape)}


@pytest.mark.parametrize(
    ("rules", "ops"), [(NATIVE, ["Kernel0"]), (CUT, ["Kernel0", "Tanh", "Kernel1"])]
)
def test_a_moved_bundle_gives_stocks_values_at_any_size(bundled, rules, ops):
    folder = bundled(language_model(), rules, "--verify").rename("moved 模型").absolute()
    assert "register_custom_ops_library" in bundled.said and "ran the bundle" in bundled.said
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ops
    assert json.loads((folder / "manifest.json").read_text())["format"] == 1
    ours, stock = open_bundle(folder), stock_session(language_model())
    for shape in [(1, 1), (1, 9), (5, 1), (3, 41), (2, 700)]:
        assert_same(stock_values(ours, ids(*shape)), stock_values(stock, ids(*shape)), 1e-4)


def test_two_bundles_and_concurrent_runs_share_a_process(bundled):
    first, second = bundled(language_model()), bundled(small_decoder(), folder="other")
    sessions = open_bundle(first), open_bundle(second), open_bundle(first, 1)
    stock, decoder = stock_session(language_model()), stock_session(small_decoder())
    tokens = generate(lambda feeds: stock_values(decoder, feeds), 12)

    def work(number):
        assert generate(lambda feeds: stock_values(sessions[1], feeds), 12) == tokens
        feeds = ids(4, 100 + number)
        assert_same(stock_values(sessions[number % 2 * 2], feeds), stock_values(stock, feeds), 1e-4)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(16)))


def test_a_kernel_in_a_loops_body_and_names_that_are_no_c(bundled):
    model = parse_model(r"""g (float[N] "x\"*/ %s ??/", int64 n) => (float[N] y) {
      y = Loop(n, , "x\"*/ %s ??/")
      <body = b (int64 i, bool go, float[N] v) => (bool on, float[N] w) {
        on = Identity(go)  a = Mul(v, v)  t = Tanh(a)  w = Add(t, v)
      }>
    }""")
    feeds = {model.graph.input[0].name: np.float32([0.5, -1, 2]), "n": np.array(3)}
    ours = open_bundle(bundled(model, CUT))
    assert_same(stock_values(ours, feeds), stock_values(stock_session(model), feeds))


def test_a_cache_that_is_both_past_and_present_is_written_in_place(bundled):
    model = onnx.load_from_string(test_binding.ATTENTION)
    feeds = {"qkv": np.ones((1, 1, 96), "f"), "last": np.int32([4]), "total": np.array(5, np.int32)}
    np.savez("in.npz", **feeds, k=np.ones((1, 2, 4, 16), "f"), v=np.ones((1, 2, 4, 16), "f"))
    ours = open_bundle(bundled(model, NATIVE, "--inputs", "in.npz"))
    results, expected = (test_binding.generate(x, 40)[0] for x in (ours, stock_session(model)))
    assert_same(results[:4], expected[:4])
    assert_same([cache[:, :, :6] for cache in results[4:]], [x[:, :, :6] for x in expected[4:]])
    assert results[-1][0, 0, -1, 0] == 7


def test_what_it_cannot_serve_is_an_error_that_names_it(bundled):
    session = open_bundle(bundled(language_model()))
    with pytest.raises(Exception, match=r"cannot serve the shapes ids \[0, 3\]"):
        session.run(None, ids(0, 3))
    with pytest.raises(Exception, match=r'node "embed" \(Gather\).*ind'):
        session.run(None, {"ids": np.int64([[96]])})


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-8], lambda b: b + b"\0", lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]],
)
def test_damaged_weights_are_refused(bundled, damage):
    weights = bundled(language_model()) / "weights.bin"
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(Exception, match=r"weights\.bin is damaged"):
        open_bundle(weights.parent)
    weights.unlink()
    with pytest.raises(Exception, match=r"cannot open weights\.bin"):
        open_bundle(weights.parent)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="builds for x86-64")
def test_another_cpu(bundled):
    from gepass.backends.catalog import cpu_has

    plain = open_bundle(bundled(language_model(), NATIVE, "--cpu", "x86-64"))
    expected = stock_values(stock_session(language_model()), ids(2, 9))
    assert_same(stock_values(plain, ids(2, 9)), expected, 1e-4)
    name, feature = ("alderlake", "avxvnni") if cpu_has("avx512f") else ("x86-64-v4", "avx512f")
    if not cpu_has(feature):
        folder = bundled(language_model(), NATIVE, "--cpu", name, "--verify", folder="newer")
        assert "the bundle was not run" in bundled.said
        with pytest.raises(Exception, match=f"this CPU lacks {feature}"):
            open_bundle(folder)


def test_a_folder_is_replaced_whole_or_not_at_all(bundled, gepass, monkeypatch):
    folder = bundled(language_model())
    (folder / "tokenizer.json").write_text("mine")
    bundled(small_decoder())
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert len(before) == 5 and before["tokenizer.json"] == b"mine"
    onnx.save(language_model(), "model.onnx")
    monkeypatch.setenv("CC", f"{Path(sys.executable).as_posix()} -c exit(1)")
    for target in ("out", "new"):
        assert "could not link" in gepass("run", "r.ge", "model.onnx", "--bundle", target).err
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["r.ge", "--bundle", "."], "is not of an earlier bundle"),
        (["r.ge", "--bundle", "out", "--cpu", "x86-64v3"], "did you mean `x86-64-v3`"),
        (["r.ge", "--cpu", "x86-64"], "give `--bundle DIR`"),
        (["none.ge", "--bundle", "out"], "nothing to bundle"),
    ],
)
def test_mistakes(gepass, arguments, said):
    Path("r.ge").write_text(NATIVE)
    result = gepass("run", "model.onnx", *arguments)
    assert result.status == 2 and said in result.err


def test_without_a_compiler_it_says_how_to_get_one(gepass, monkeypatch):
    Path("r.ge").write_text(NATIVE)
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert "gepass[bundle]" in gepass("run", "r.ge", "model.onnx", "--bundle", "out").err


@pytest.mark.skipif(not shutil.which("nm") or sys.platform != "linux", reason="needs GNU nm")
def test_the_library_exports_one_function_and_needs_no_python(bundled):
    symbols = subprocess.check_output(
        ["nm", "-D", library_of(bundled(language_model()))], text=True
    )
    assert [line.split()[-1] for line in symbols.splitlines() if " T " in line] == [
        "RegisterCustomOps"
    ]
    assert "Py" not in symbols
