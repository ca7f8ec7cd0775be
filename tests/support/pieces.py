"""Runs a `--split` folder from its manifest, with nothing but stock ONNX Runtime."""

import functools
import itertools
import json

import numpy as np
import onnxruntime


def run_pieces(folder, feeds, *, enter_bodies=True):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format"] == 1

    def run_file(name, values):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, values), strict=True))

    def run_body(bodies, outer, name, *inputs):
        return run_graph(
            bodies[name], outer, dict(zip(bodies[name]["inputs"], inputs, strict=True))
        )

    def run_graph(graph, outer, given):
        values = outer | (run_file(graph["constants"], {}) if graph["constants"] else {}) | given
        for kernel in graph["kernels"]:
            if enter_bodies and "control" in kernel:
                control = kernel["control"]
                call = functools.partial(run_body, control["bodies"], values)
                operands = [values.get(name) for name in control["operands"]]
                results = CONTROL[control["op"]](call, control["attributes"], *operands)
                values |= zip(control["results"], results, strict=True)
            elif kernel["outputs"]:
                values |= run_file(
                    kernel["file"], {name: values[name] for name in kernel["inputs"]}
                )
        return [values[name] for name in graph["outputs"]]

    return dict(zip(manifest["outputs"], run_graph(manifest, {}, feeds), strict=True))


def _if(call, _, condition):
    return call("then_branch" if condition else "else_branch")


def _loop(call, _, count, condition, *carried):
    going, turns = np.array(True) if condition is None else condition, []
    for turn in itertools.count() if count is None else range(count):
        if not going:
            break
        going, *results = call("body", np.array(turn), going, *carried)
        carried = results[: len(carried)]
        turns.append(results[len(carried) :])
    return [*carried, *map(np.stack, zip(*turns, strict=True))]


def _scan(call, attributes, *operands):
    states = len(operands) - attributes["num_scan_inputs"]
    carried, turns = operands[:states], []
    axes = attributes.get("scan_input_axes", itertools.repeat(0))
    for slices in zip(*map(np.moveaxis, operands[states:], axes, itertools.repeat(0)), strict=True):
        results = call("body", *carried, *slices)
        carried = results[:states]
        turns.append(results[states:])
    axes = attributes.get("scan_output_axes", itertools.repeat(0))
    return [*carried, *map(np.stack, zip(*turns, strict=True), axes)]


CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}
