import multiprocessing
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from gepass.support.diagnostics import InputError
from gepass.targets.onnx import loading
from gepass.targets.onnx.reader import read_onnx
from gepass.targets.onnx.source import input_files
from gepass.targets.onnx.weights import Store
from tests.support.awkward_models import AWKWARD_MODELS
from tests.support.onnx_nodes import POLICIES, assert_same, on_stock, parse, whole_model
from tests.support.plans import compile_text

MODEL, FEEDS = AWKWARD_MODELS["large weights in a body, and read only there"]


def save_external(folder, model=MODEL):
    folder.mkdir(exist_ok=True)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(
        copy, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    return folder / "m.onnx"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


@pytest.fixture
def left_in_file(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "KEPT_IN_MEMORY", 0)
    onnx.save(MODEL, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_weights_come_back_as_they_were(left_in_file):
    restored = whole_model(read_onnx(left_in_file)).graph
    assert restored.initializer == MODEL.graph.initializer
    assert (
        restored.node[-1].attribute[0].g.initializer
        == MODEL.graph.node[-1].attribute[0].g.initializer
    )


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_forked_process_does_not_move_its_parents_place_in_the_file(tmp_path):
    data = np.random.default_rng(0).bytes(100_000)
    (tmp_path / "weights").write_bytes(data)
    store = Store(tmp_path / "weights")
    store.read(0, 10)
    child = multiprocessing.get_context("fork").Process(target=store.read, args=(70_000, 10))
    child.start()
    child.join()
    assert (child.exitcode, store.read(10, 50_000).tobytes()) == (0, data[10:50_010])


@pytest.mark.parametrize("policy", POLICIES)
def test_planning_reads_no_weight(tmp_path, monkeypatch, policy):
    with monkeypatch.context() as patch:
        patch.setattr(Store, "read", lambda *_: pytest.fail("a weight was read"))
        plan = compile_text(save_external(tmp_path), POLICIES[policy])
    with plan:
        assert_same(plan.run(FEEDS), on_stock(MODEL, FEEDS))


def test_an_external_shape_is_read(tmp_path):
    model = parse("g (float[6] x) => (y) { y = Reshape(x, s) }")
    model.graph.initializer.append(numpy_helper.from_array(np.array([2, 3]), "s"))
    with compile_text(save_external(tmp_path, model)) as plan:
        assert plan.graph.outputs[0].shape == (2, 3)
        assert plan.run({"x": np.zeros(6, "f")})["y"].shape == (2, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows deletes no file that is open")
def test_a_model_file_may_be_deleted_after_planning(left_in_file):
    with compile_text(left_in_file) as plan:
        left_in_file.unlink()
        assert_same(plan.run(FEEDS), on_stock(MODEL, FEEDS))


def test_a_model_file_rewritten_after_planning_is_noticed(left_in_file):
    with compile_text(left_in_file) as plan:
        left_in_file.write_bytes(bytes(left_in_file.stat().st_size + 1))
        with pytest.raises(InputError, match="has changed since the plan was made"):
            plan.run(FEEDS)


def test_a_cache_of_links_works(tmp_path):
    save_external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("m.onnx", "1f"), ("w.bin", "2e")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    with compile_text(tmp_path / "snapshot/m.onnx") as plan:
        assert_same(plan.run(FEEDS), on_stock(MODEL, FEEDS))
        assert [path.name for path in input_files(plan._plan.graph)] == ["m.onnx", "w.bin"]


@pytest.mark.parametrize("way", ["../other/w.bin", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(tmp_path, way):
    path, outside = (
        save_external(tmp_path / "model"),
        save_external(tmp_path / "other").with_name("w.bin"),
    )
    path.with_name("link").symlink_to(outside)
    relocate(path, str(outside) if way == "absolute" else way)
    with pytest.raises(InputError, match="points outside the model's folder"):
        read_onnx(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, r"w\.bin is missing"), (b"short", "is cut off"), (b"version https://git-lfs", "LFS")],
)
def test_a_bad_weights_file(tmp_path, content, message):
    path = save_external(tmp_path)
    (tmp_path / "w.bin").unlink()
    if content:
        (tmp_path / "w.bin").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_onnx(path)
