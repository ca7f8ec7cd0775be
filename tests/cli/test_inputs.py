"""Files as people really have them: each gives the clean result, or a message with the cause."""

import errno
import gzip
import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from gepass.support.files import writing
from tests.support.plans import parse_model
from tests.support.policies import DIAMOND

SAVED_AS = {
    "a BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "Chinese comments": lambda text: f"# 放置规则\n{text}".encode(),
}


def kernels(gepass, *paths):
    result = gepass("run", "--json", *paths)
    assert result.status == 0, result.err
    return json.loads(result.out)["kernels"]


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto"])
def test_ordinary_files_give_the_clean_result(gepass, saved_as, suffix):
    onnx.save(onnx.load("model.onnx"), f"clean{suffix}")
    Path("my folder").mkdir()
    rules, model = Path("my folder/规则 1.GE"), Path(f"my folder/a model{suffix.upper()}")
    rules.write_bytes(SAVED_AS[saved_as](Path("npu.ge").read_text()))
    model.write_bytes(SAVED_AS[saved_as](Path(f"clean{suffix}").read_text()))
    assert kernels(gepass, rules, model) == kernels(gepass, "npu.ge", "model.onnx")


def bad_files():
    Path("utf16.ge").write_text("# rules\n", "utf-16")
    Path("gbk.ge").write_text("# 放置规则\n", "gbk")
    Path("curly.ge").write_text("rule r { warn \u201chello\u201d }", "utf-8")
    Path("typo.ge").write_text("rule r { match n  where len(n.output) > 1  fuse n }")
    Path("loop.ge").write_text('import "loop.ge"')
    Path("ops.json").write_text("{}")
    for alike in ("a.ge", "b.ge"):
        Path(alike).write_text('engine aicore { options = {ops_info: "ops.json"} }')
    Path("folder.ge").mkdir()
    Path("folder.onnx").mkdir()
    Path("lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    Path("dump.txt.gz").write_bytes(gzip.compress(b"graph {}"))
    Path("empty.onnx").touch()
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:60])
    onnx.save(parse_model(DIAMOND.replace("Relu(x)", "Relu(tb)")), "cycle.onnx")
    onnx.save(parse_model(DIAMOND.replace("Relu(x)", "Relu(ghost)")), "dangling.onnx")
    np.savez("pickled.npz", x=np.array([{}], dtype=object))
    np.savez("wrong.npz", x=np.zeros(3))
    np.savez("good.npz", x=np.zeros(3, np.float32))
    np.save("bare.npy", np.zeros(3))
    Path("list.json").write_text("[1]")
    Path("future.json").write_text('{"format": 99}')
    Path("link.onnx").symlink_to("model.onnx")
    Path("circle").symlink_to("circle")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.ge", "cannot read missing.ge: No such file"),
        ("missing.onnx", "cannot read missing.onnx: No such file"),
        ("utf16.ge", "UTF-16"),
        ("gbk.ge", "GBK"),
        ("curly.ge", "curly"),
        ("typo.ge", "did you mean `outputs`?"),
        ("loop.ge", "import"),
        ("folder.ge", "is a folder"),
        ("folder.onnx", "is a folder"),
        ("lfs.onnx", "Git LFS pointer"),
        ("dump.txt.gz", "compressed with gzip"),
        ("empty.onnx", "empty"),
        ("cut.onnx", "cut"),
        ("cycle.onnx", "cycle"),
        ("dangling.onnx", '"ghost"'),
        ("model.onnx cut.onnx", "more than one graph"),
        ("model.onnx --inputs pickled.npz", "it is pickled"),
        ("model.onnx --inputs bare.npy", "numpy.savez"),
        ("model.onnx --inputs wrong.npz --verify", "float64"),
        ("model.onnx --dim M=3", "N"),
        ("model.onnx --dim N=big", "not a valid integer"),
        (f"model.onnx --verify --dim N={2**62}", 'no memory for input "x"'),
        ("model.onnx -o circle/out.onnx", "cannot write circle/out.onnx"),
        ("model.onnx --static", "neither is given"),
        ("model.onnx --set small", "NAME=VALUE"),
        ("npu.ge --set baned=Abs", "did you mean `banned`?"),
        ("npu.ge --disable-rule blok", "did you mean `block`?"),
        ("npu.ge --exclude-engine npus", "did you mean `npu`?"),
        ("model.onnx --diff npu.ge", "is not JSON"),
        ("model.onnx --diff list.json", "no gepass report"),
        ("model.onnx --diff future.json", "from a later gepass"),
        ("model.onnx -o out.air", "end the name in .onnx"),
        ("model.onnx -o nowhere/out.onnx", "cannot write nowhere/out.onnx"),
        ("model.onnx -o model.onnx", "would replace the input"),
        ("model.onnx -o link.onnx", "would replace the input"),
        ("npu.ge model.onnx --html npu.ge", "would replace the input"),
        ("a.ge b.ge model.onnx --html b.ge", "would replace the input"),
        ("a.ge model.onnx --html ops.json", "would replace the input"),
        ("model.onnx --html /", "cannot write /"),
        ("model.onnx --inputs good.npz --outputs good.npz", "would replace the input"),
        ("model.onnx --html out.npz --outputs out.npz", "another output"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(gepass, arguments, cause):
    bad_files()
    result = gepass("run", *arguments.split())
    assert result.status == 2
    assert cause in result.err.replace(os.sep, "/")


def test_names_from_a_model_put_no_control_codes_on_the_terminal(gepass):
    model = parse_model(DIAMOND)
    for node in model.graph.node:
        node.name += "\x1b[2J\n[red]\u202e"
    onnx.save(model, "odd.onnx")
    Path("tell.ge").write_text("rule tell { match n  warn n.name }")
    for command in (
        ["run", "--show", "lowered"],
        ["explain", "--scope", "all"],
        ["explain", "--node", "a"],
        ["query", "-e", "match n"],
        ["query", "-e", "graph.nodes[0].name"],
    ):
        result = gepass(*command, "npu.ge", "tell.ge", "odd.onnx")
        assert all(line.isprintable() for line in (result.out + result.err).split("\n"))
        assert "[2J\\n[red]" in result.out + result.err


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        ("run model.onnx -o out.onnx", "out.onnx"),
        ("run model.onnx --html out.html", "out.html"),
        ("run model.onnx --outputs out.npz", "out.npz"),
        ("fmt out.ge", "out.ge"),
    ],
)
def test_a_full_disk_leaves_the_old_file_whole(gepass, monkeypatch, arguments, file):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path(file).write_text("param   old=1")
    before = sorted(Path().iterdir())
    monkeypatch.setattr(os, "fsync", full)
    result = gepass(*arguments.split())
    assert (result.status, "No space left" in result.err) == (2, True)
    assert (Path(file).read_text(), sorted(Path().iterdir())) == ("param   old=1", before)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mkfifo")
def test_a_model_comes_from_a_pipe_and_its_outputs_go_to_one(gepass, monkeypatch):
    monkeypatch.setattr("gepass.targets.onnx.loading.KEPT_IN_MEMORY", 0)
    os.mkfifo("in")
    os.mkfifo("out")
    with ThreadPoolExecutor() as threads:
        threads.submit(Path("in").write_bytes, Path("model.onnx").read_bytes())
        written = threads.submit(Path("out").read_bytes)
        assert gepass("run", "in", "--verify", "--outputs", "out").status == 0
    assert list(np.load(io.BytesIO(written.result()))) == ["y"]
    assert Path("out").is_fifo()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_a_kill_in_the_middle_of_a_write_leaves_the_old_file_whole(tmp_path):
    target = tmp_path / "out"
    with writing(target) as file:
        file.write(b"old")
    script = (
        "import os, sys, pathlib, gepass.support.files\n"
        "with gepass.support.files.writing(pathlib.Path(sys.argv[1])) as file:\n"
        "    file.write(b'half'); file.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, target]).returncode == -signal.SIGKILL
    assert target.read_bytes() == b"old"
