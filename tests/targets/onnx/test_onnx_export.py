import json

import numpy as np
import onnx
import pytest

from gepass.support.diagnostics import InputError
from gepass.targets.onnx import split, storing
from gepass.targets.onnx.example import example_model
from gepass.targets.onnx.labels import write_onnx
from gepass.targets.onnx.protos import nested_nodes
from gepass.targets.onnx.split import write_split
from tests.support.awkward_models import AWKWARD_MODELS
from tests.support.onnx_nodes import POLICIES, assert_same, on_stock
from tests.support.pieces import run_pieces
from tests.support.plans import compile_text

HEAVY, HEAVY_FEEDS = AWKWARD_MODELS["large weights in a body, and read only there"]
BRANCHES, BRANCH_FEEDS = AWKWARD_MODELS["captures, then"]
STAND_IN = """engine npu { backend = "ort" }
rule r { match n: Mul | Relu\n place n on host }"""


def plan_of(model, rules=""):
    return compile_text(model, rules)._plan


def recipe(lines):
    return "\n".join(line.strip() for line in lines if line.startswith("    "))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["out.onnx", "it's here.TEXTPROTO"])
def test_the_printed_lines_run_the_written_model(tmp_path, name):
    lines = write_onnx(plan_of(BRANCHES, STAND_IN), tmp_path / name)
    assert "'CPUExecutionProvider(=npu,=host)'" in recipe(lines)
    assert "no kernel boundaries" in "\n".join(lines)
    scope = {}
    exec(recipe(lines), scope)
    assert_same(scope["session"].run(None, BRANCH_FEEDS)[0], on_stock(BRANCHES, BRANCH_FEEDS)["y"])


def test_every_node_has_one_label_also_when_written_twice(tmp_path):
    write_onnx(plan_of(BRANCHES), tmp_path / "first.onnx")
    write_onnx(plan_of(tmp_path / "first.onnx", STAND_IN), tmp_path / "second.onnx")
    model = onnx.load(tmp_path / "second.onnx")
    onnx.checker.check_model(model)
    for node in nested_nodes(model.graph.node):
        engine = "host" if node.op_type in ("Mul", "Relu") else "npu"
        wanted = [] if node.op_type == "Constant" else [("layer_ann", engine)]
        assert [(entry.key, entry.value) for entry in node.metadata_props] == wanted


def test_a_syntax_that_would_lose_the_labels_is_refused(tmp_path):
    with pytest.raises(InputError, match="no place for a node's label"):
        write_onnx(plan_of(BRANCHES), tmp_path / "out.onnxtxt")


@pytest.mark.parametrize(("folder", "files"), [(".", 3), ("elsewhere", 2)])
def test_external_weights_still_resolve(tmp_path, folder, files):
    copy = onnx.ModelProto.FromString(HEAVY.SerializeToString())
    onnx.save(copy, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / folder).mkdir(exist_ok=True)
    write_onnx(plan_of(tmp_path / "m.onnx"), tmp_path / folder / "out.onnx")
    assert len(contents(tmp_path / folder)) == files
    assert_same(on_stock(tmp_path / folder / "out.onnx", HEAVY_FEEDS), on_stock(HEAVY, HEAVY_FEEDS))


@pytest.mark.parametrize("name", [name for name in AWKWARD_MODELS if "across a cut" not in name])
def test_the_pieces_give_the_models_values(tmp_path, name):
    model, feeds = AWKWARD_MODELS[name]
    write_split(plan_of(model, POLICIES["split"]), tmp_path)
    assert_same(run_pieces(tmp_path, feeds), on_stock(model, feeds))
    assert_same(run_pieces(tmp_path, feeds, enter_bodies=False), on_stock(model, feeds))


def test_each_kernel_has_a_valid_file(tmp_path):
    plan = plan_of(example_model(), "rule r { match n: Softmax\n place n on host }")
    write_split(plan, tmp_path)
    kernels = json.loads((tmp_path / "manifest.json").read_text())["kernels"]
    assert [kernel["name"] for kernel in kernels] == [kernel.name for kernel in plan.kernels]
    for kernel in kernels:
        onnx.checker.check_model(tmp_path / kernel["file"], full_check=True)
    feeds = {"input_ids": np.arange(12).reshape(2, 6)}
    assert_same(run_pieces(tmp_path, feeds), on_stock(example_model(), feeds), atol=1e-4)


def test_a_heavy_piece_gets_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(split, "MOST_EMBEDDED", 1000)
    write_split(plan_of(HEAVY), tmp_path)
    assert len(list(tmp_path.glob("*.data"))) == 1
    assert_same(run_pieces(tmp_path, HEAVY_FEEDS), on_stock(HEAVY, HEAVY_FEEDS))


def test_a_new_split_removes_only_what_the_older_one_wrote(tmp_path):
    folder = tmp_path / "pieces"
    write_split(plan_of(BRANCHES, POLICIES["split"]), folder)
    edited = next(folder.glob("ort_1.*"))
    for path in (edited, folder / "notes.txt", tmp_path / "outside.txt"):
        path.write_text("mine")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"] += ["notes.txt", "../outside.txt"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    write_split(plan_of(BRANCHES), folder)
    write_split(plan_of(BRANCHES), tmp_path / "fresh")
    assert contents(folder) == contents(tmp_path / "fresh") | {
        edited.name: b"mine",
        "notes.txt": b"mine",
    }
    assert (tmp_path / "outside.txt").exists()


def test_a_failure_leaves_the_older_split_whole(tmp_path, monkeypatch):
    write_split(plan_of(BRANCHES), tmp_path)
    before, writing, opened = contents(tmp_path), storing.writing, []

    def fill_up(path):
        opened.append(path)
        if len(opened) == 3:
            raise InputError("No space left on device")
        return writing(path)

    monkeypatch.setattr(storing, "writing", fill_up)
    with pytest.raises(InputError, match="No space"):
        write_split(plan_of(BRANCHES, POLICIES["split"]), tmp_path)
    assert contents(tmp_path) == before


def test_another_programs_manifest_is_not_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text("[1]")
    with pytest.raises(InputError, match="not the manifest of an earlier split"):
        write_split(plan_of(BRANCHES), tmp_path)
    assert contents(tmp_path) == {"manifest.json": b"[1]"}


def test_names_cannot_steer_a_file_out_of_the_folder(tmp_path):
    plan = plan_of('g (float[2] x) => (y) { ["../../n"] y = Neg(x) }')
    plan.kernels[0].name = "../k"
    write_split(plan, tmp_path / "pieces")
    assert [path.name for path in tmp_path.iterdir()] == ["pieces"]
