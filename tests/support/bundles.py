"""Bundles, made by the command line and loaded by stock ONNX Runtime alone."""

import json
import subprocess
import sys

import onnxruntime


def make_bundle(folder, *arguments):
    line = [sys.executable, "-m", "gepass", "run", *map(str, arguments), "--bundle", str(folder)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return folder


def library_of(folder):
    return folder / json.loads((folder / "manifest.json").read_text())["library"]


def open_bundle(folder, threads=2):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.register_custom_ops_library(str(library_of(folder)))
    return onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
