"""The default number of threads."""

import os
import sys

import onnx
import pytest

import gepass
from gepass.engines.threads import default_threads, linux_cores, usable_cores
from gepass.support.diagnostics import InputError

MODEL = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["" : 21]> g (float[N] x) => (float[N] y) { y = Abs(x) }'
)
EIGHT_CORES = {
    f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 8},{cpu % 8 + 8}"
    for cpu in range(16)
}


def cores(root, files, affinity=range(16)):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return linux_cores(affinity, root)


@pytest.mark.parametrize(
    ("affinity", "expected"), [(range(16), 8), (range(4), 4), ([0, 8, 1, 9], 2), ([11], 1)]
)
def test_the_cpus_of_one_core_count_once(tmp_path, affinity, expected):
    assert cores(tmp_path, EIGHT_CORES, affinity) == expected


def test_without_a_topology_each_cpu_is_a_core(tmp_path):
    assert cores(tmp_path, {}, range(6)) == 6


@pytest.mark.parametrize(
    ("own", "limits", "expected"),
    [
        ("/", {".": "max"}, 8),
        ("/", {".": 300_000}, 3),
        ("/", {".": 250_000}, 2),
        ("/", {".": 20_000}, 1),
        ("/", {".": 1_200_000}, 8),
        ("/pod/box", {"pod": "max", "pod/box": 400_000, "other": 100_000}, 4),
        ("/pod/box", {"pod": 200_000, "pod/box": 400_000}, 2),
    ],
)
def test_a_quota_of_cgroup_v2(tmp_path, own, limits, expected):
    files = {
        "proc/self/cgroup": f"0::{own}",
        "proc/self/mountinfo": "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw",
    } | {f"sys/fs/cgroup/{group}/cpu.max": f"{quota} 100000" for group, quota in limits.items()}
    assert cores(tmp_path, EIGHT_CORES | files) == expected


@pytest.mark.parametrize(("quota", "expected"), [(-1, 8), (150_000, 3)])
@pytest.mark.parametrize(("top", "group"), [("/docker/box", "."), ("/", "docker/box")])
def test_a_quota_of_cgroup_v1(tmp_path, top, group, quota, expected):
    mount = "sys/fs/cgroup/cpu,cpuacct"
    files = {
        "proc/self/cgroup": "4:cpu,cpuacct:/docker/box\n3:cpuset:/elsewhere\n0::/",
        "proc/self/mountinfo": f"33 32 0:30 {top} /{mount} ro - cgroup cgroup rw,cpu,cpuacct",
        f"{mount}/{group}/cpu.cfs_quota_us": quota,
        f"{mount}/{group}/cpu.cfs_period_us": 50_000,
    }
    assert cores(tmp_path, EIGHT_CORES | files) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the affinity as Linux does")
def test_the_real_affinity_is_obeyed():
    affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(affinity)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, affinity)


@pytest.mark.parametrize(("text", "expected"), [("37", 37), ("05", 5), ("0", None), ("", None)])
def test_the_variable_is_read_as_onnx_runtime_reads_it(monkeypatch, text, expected):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", text)
    assert default_threads() == (expected or usable_cores())


@pytest.mark.parametrize("text", ["-1", "many", "2.5", " 2", "+2"])
def test_what_onnx_runtime_refuses_is_refused(monkeypatch, text):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", text)
    with pytest.raises(InputError, match="ORT_INTRA_OP_NUM_THREADS must be a number"):
        gepass.compile(MODEL)


def test_programs_obey_the_variable_unless_they_ask_for_a_number(monkeypatch):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "7")
    with gepass.compile(MODEL) as plan, gepass.compile(MODEL, threads=3) as asked:
        assert (plan._registry.threads, asked._registry.threads) == (7, 3)
    assert gepass.InferenceSession(MODEL.SerializeToString()).plan._registry.threads == 7
