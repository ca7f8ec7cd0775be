"""How many threads a kernel gets when nobody says.

loky's `cpu_count` does much the same, but prints a traceback on Linux for AArch64, and reads only
the quota of the topmost cgroup. psutil knows neither quotas nor which cores an affinity covers.
"""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from gepass.engines import MAX_THREADS
from gepass.support.diagnostics import InputError

_VARIABLE = "ORT_INTRA_OP_NUM_THREADS"


def default_threads() -> int:
    """As in ONNX Runtime, the variable may exceed the cores, and 0 or nothing leaves it open."""
    asked = os.environ.get(_VARIABLE) or "0"
    if not re.fullmatch(r"[0-9]{1,10}|-0", asked):
        raise InputError(
            f"{_VARIABLE} must be a number of threads, not {asked!r}",
            hint="set it to 0, or unset it, for one thread on each physical core",
        )
    return min(int(asked) or usable_cores(), MAX_THREADS)


def usable_cores() -> int:
    """The physical cores, within the process's affinity and its CPU quota."""
    if sys.platform == "linux":
        return linux_cores(os.sched_getaffinity(0), Path("/"))
    import psutil

    cores: int = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "win32":
        return min(cores, len(psutil.Process().cpu_affinity()) or cores)
    return cores


def linux_cores(affinity: Collection[int], root: Path) -> int:
    """`root` is the folder that holds `proc` and `sys`."""
    cpus = root / "sys/devices/system/cpu"
    cores = {_read(cpus / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in affinity}
    # A thread more than the quota covers would get them all throttled, so it is rounded down.
    return max(1, math.floor(min([len(cores), *map(_quota, _cgroups(root))])))


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders of the process's cgroups and of their ancestors, whose quotas also bind it."""
    paths = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            paths["cgroup"] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        if own := paths.get(filesystem.partition(" ")[0]):
            # A container may see only a part of the hierarchy, which starts at `top`.
            top, mount_point = mount.split(" ")[3:5]
            below = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
            for group in (below, *below.parents):
                yield root / mount_point.lstrip("/") / group


def _quota(cgroup: Path) -> float:
    """In CPUs. Version 2 writes "max" for no limit, and version 1 writes -1."""
    limit = _read(cgroup / "cpu.max").split() or [
        _read(cgroup / f"cpu.cfs_{part}_us") for part in ("quota", "period")
    ]
    return int(limit[0]) / int(limit[1]) if all(map(str.isdecimal, limit)) else math.inf


def _read(file: Path) -> str:
    """Empty if the kernel does not offer the file, or a sandbox hides it."""
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
