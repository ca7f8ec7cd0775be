"""What `precision` and `tune --min-sqnr` gain over stock ONNX Runtime on the float32 model."""

import json
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import gepass
from gepass.ir.precision import precisions
from gepass.measure.profiling.work import flops
from gepass.targets import read_graph
from gepass.targets.sizes import Sizes
from tests.benchmarks.turns import runs_in_a_turn, seconds, stock_session, turn
from tests.support import stock
from tests.support.models import english, real_inputs, real_model, save_speech

pytestmark = pytest.mark.bench

THREE_LINES = """import "gepass:fuse_layers.ge"
rule small { match n: MatMul | Gather  precision n as "w4a8" }
rule head { priority 1  match n  where in_module(n, "**.lm_head")  precision n as "w8a8" }
"""
COSINE, COSINE_AS_SQNR = 0.98, 14.2


def command(*arguments):
    line = [sys.executable, "-m", "gepass", *map(str, arguments)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_three_lines_on_smollm2(race, tmp_path):
    def generate(run):
        feeds = real_inputs("smollm2", 1, past=31)
        caches = {x: x.replace("past_key_values", "present") for x in feeds if "past" in x}
        for at in range(32, 48):
            results = run(feeds, caches.values())
            feeds |= {past: results[present] for past, present in caches.items()}
            feeds |= {
                "attention_mask": np.ones((1, at + 1), np.int64),
                "position_ids": np.array([[at]]),
            }

    (rules := tmp_path / "small.ge").write_text(THREE_LINES)
    session = stock_session(real_model("smollm2"))
    with gepass.compile(real_model("smollm2"), rules) as plan:
        generate(plan.run)
        race(
            lambda: generate(plan.run),
            lambda: generate(lambda feeds, _: stock.stock_values(session, feeds)),
            goal=4,
            rounds=11,
        )


def test_minilm_within_25_db(race, figure, tmp_path):
    model, rules, cases = real_model("minilm"), tmp_path / "tuned.ge", list(english(16))
    for number, case in enumerate(cases):
        (folder := tmp_path / ("unseen" if number % 2 else "seen")).mkdir(exist_ok=True)
        np.savez(folder / f"{number}.npz", **case)
    command("tune", model, "--inputs", tmp_path / "seen", "--min-sqnr", 25, "-o", rules)
    unseen = command("accuracy", rules, model, "--inputs", tmp_path / "unseen", "--json")
    figure("minilm: dB on passages that tune did not see", json.loads(unseen)["sqnr"], ">= 23")
    session = stock_session(model)
    with gepass.compile(model, rules) as plan:
        plan.run(cases[0])
        turns = cases[:1] * runs_in_a_turn(seconds(lambda: session.run(None, cases[0])))
        race(turn(plan.run, turns), turn(lambda each: session.run(None, each), turns), goal=1.4)


def cosine(path, files):
    sessions = (
        stock.stock_session(path, 2, exact_sums=True),
        stock_session(real_model("whisper_encoder")),
    )
    pairs = ([s.run(None, dict(np.load(file)))[0].ravel() for s in sessions] for file in files)
    return min(float(a @ b / np.linalg.norm(a) / np.linalg.norm(b)) for a, b in pairs)


def share_in_int8(path):
    nodes = read_graph(path, Sizes({"batch": 1}, static=True)).compute_nodes()
    found, work = precisions(nodes), {node: flops(node) or 0 for node in nodes}
    return sum(work[node] for node in nodes if found.get(node) == "int8") / sum(work.values())


@pytest.mark.parametrize("searcher", ["gepass", "NNCF"])
def test_whisper_from_all_int8(searcher, figure, tmp_path, monkeypatch):
    monkeypatch.setenv("NNCF_CI", "1")  # It turns its telemetry off.
    nncf = pytest.importorskip("nncf") if searcher == "NNCF" else None
    model, result = real_model("whisper_encoder"), tmp_path / "result.onnx"
    (inputs := tmp_path / "inputs").mkdir()
    files = [save_speech(inputs / f"{seed}.npz", seed) for seed in range(2)]
    start = time.perf_counter()
    if nncf:
        data = nncf.Dataset([dict(np.load(file)) for file in files])

        def validate(candidate, _):
            onnx.save(candidate, result)
            return cosine(result, files)

        found = nncf.quantize_with_accuracy_control(
            onnx.load(model), data, data, validate, max_drop=1 - COSINE, subset_size=len(files)
        )
        taken = time.perf_counter() - start
        onnx.save(found, result)
    else:
        (given := tmp_path / "int8.ge").write_text('rule all { match n  precision n as "int8" }')
        tuned, budget = tmp_path / "tuned.ge", ("--min-sqnr", COSINE_AS_SQNR, "--seconds", 240)
        command("tune", given, model, "--inputs", inputs, *budget, "-o", tuned)
        taken = time.perf_counter() - start
        command("run", given, tuned, model, "--calibrate", inputs, "-o", result)
    ours = nncf is None
    figure(f"whisper, {searcher}: cosine", cosine(result, files), f">= {COSINE}" if ours else None)
    figure("  seconds of search", taken, "<= 300" if ours else None)
    figure("  share of the matmuls' work in int8", share_in_int8(result))
