"""Bundles of real models. `.ci/bundles` installs ONNX Runtime's C++ library, and runs these."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gepass
from tests.support.bundles import library_of, make_bundle, open_bundle
from tests.support.models import real_inputs, real_model
from tests.support.stock import assert_same, stock_session, stock_values

pytestmark = pytest.mark.bundles


def test_a_cpp_program_runs_minilm(tmp_path):
    prefix, program = Path(os.environ["ONNXRUNTIME_PREFIX"]), tmp_path / "main"
    [header] = (prefix / "include").rglob("onnxruntime_cxx_api.h")
    source, libraries = Path(__file__).with_name("main.cpp"), prefix / "lib"
    linking = f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime"
    subprocess.run(
        ["c++", "-std=c++17", f"-I{header.parent}", source, *linking, "-o", program], check=True
    )
    folder = make_bundle(tmp_path / "bundle", real_model("minilm"))
    assert (folder / "weights.bin").stat().st_size < 1.01 * real_model("minilm").stat().st_size
    stock = stock_session(real_model("minilm"))
    for shape in [(1, 1), (1, 19), (3, 1), (5, 130)]:
        line = [program, library_of(folder), folder / "model.onnx", *map(str, shape)]
        printed = np.array(subprocess.check_output(line, text=True, env={}).split(), np.float32)
        ids = 1000 + 37 * np.arange(np.prod(shape)).reshape(shape)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        np.testing.assert_allclose(printed, stock.run(None, feeds)[0].ravel(), atol=1e-4)


@pytest.mark.parametrize("name", ["smollm2_int4", "distilgpt2"])
def test_a_decoder_serves_prompts_and_tokens(name, tmp_path):
    session = open_bundle(make_bundle(tmp_path / "bundle", real_model(name)))
    cases = [
        (1, 1, 0),
        (21, 1, 0),
        (300, 1, 0),
        (1, 1, 1),
        (1, 1, 700),
        (9, 1, 30),
        (5, 3, 0),
        (1, 3, 5),
    ]
    with gepass.compile(real_model(name)) as plan:
        for length, batch, past in cases:
            feeds = real_inputs(name, length, batch, past=past)
            assert_same(stock_values(session, feeds), plan.run(feeds), 1e-3)
