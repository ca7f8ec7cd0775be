"""One of GE's engines, as far as files tell of it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from gepass.engines.executable import Bin
from gepass.engines.interface import YES, Engine, OpInfo, Support, no
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node
from gepass.ir.reasons import Reason, Refused
from gepass.support.diagnostics import InputError
from gepass.targets.ge.engines.op_table import OpTables, table_files
from gepass.targets.ge.vocabulary import COLLECTIVE, ELIGIBLE, SUPER_KERNEL, VIEW_OPS, number_of

_FUSING_ENGINES = ("aicore", "vector", "hccl", "local")
_AI_CORES = ("aicore", "vector")
_AT_ITS_WORD = Support(True, checked=False)
NOT_COMPILED = no(f"it has no `{ELIGIBLE}`, which only compiling sets")

# How the op types begin that each special engine runs. That is a guess, so a pin overrules it.
_OWN_OPS = {
    "dsa": ("DSA",),
    "hccl": ("Hcom", "Hvd"),
    "rts": ("Stream", "Label", "Memcpy", "Identity", "Enter", "Exit", "NextIteration", "LoopCond"),
    "dvpp": ("Dvpp", "Decode", "Encode", "Resize", "Crop", "Warp", "Rotate", "Adjust", "Img"),
}
_OPS_WITHOUT_KERNEL = VIEW_OPS | {"NoOp", SUPER_KERNEL}


class AscendEngine(Engine):
    _tables: OpTables | None = None
    _tables_version: object = None

    def initialise(self) -> None:
        for option in ("cube_cores", "vector_cores"):
            if option in self.spec.options and self.spec.name != "aicore":
                raise InputError(f"`{option}` is an option of aicore, not of {self.spec.name}")
            if self.spec.options.get(option, 1) < 1:
                raise InputError(f"`{option}` of aicore must be at least 1")
        self.refresh()

    def refresh(self) -> bool:
        if "ops_info" not in self.spec.options:
            return False
        given = self.spec.options["ops_info"]
        try:
            files = table_files([*map(Path, [given] if isinstance(given, str) else given)])
            version = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files]
        except (OSError, ValueError) as error:
            path, cause = getattr(error, "filename", given), getattr(error, "strerror", error)
            raise InputError(
                f"cannot read {path}, the op table of {self.spec.name}: {cause}"
            ) from None
        if not files:
            raise InputError(f"`ops_info` of {self.spec.name} names no op table")
        if self._tables_version == version:
            return False
        self._tables = OpTables(files, converts_formats=self.spec.name in _AI_CORES)
        self._tables_version = version
        return True

    def ops(self) -> Iterable[OpInfo]:
        return self._tables.ops() if self._tables else ()

    def supports(self, node: Node) -> Support:
        name = self.spec.name
        starts_here = name in (node.recorded_engine, node.pinned_engine)
        if self._tables is not None:
            # No table lists these, and moving one would pin it where GE cannot run it.
            has_no_kernel = node.bodies or node.op in _OPS_WITHOUT_KERNEL
            if has_no_kernel and starts_here and node.op not in self._tables:
                return YES
            return self._tables.supports(node)
        if name in _OWN_OPS and not (starts_here or node.op.startswith(_OWN_OPS[name])):
            reason = f"without an op table it takes only its own ops, and {node.op} is not one"
            return Support(False, Reason(reason, Refused.OP), checked=False)
        return _AT_ITS_WORD

    def can_fuse(self, node: Node) -> Support:
        attrs = node.attrs
        if self.spec.name not in _FUSING_ENGINES:
            return no(f"it runs on {self.spec.name}, and not on {' or '.join(_FUSING_ENGINES)}")
        if node.bodies:
            return no("it owns subgraphs")
        if number_of(attrs, COLLECTIVE):
            return YES
        support = attrs.get(ELIGIBLE)
        if support is None:
            return NOT_COMPILED
        if support != 1:
            return no(f"its `supportSuperKernel` is {support!r}, not 1")
        if number_of(attrs, "local_memory_size") > 0:
            return no("it needs local memory (`local_memory_size` is above 0)")
        return YES

    def can_wait(self) -> bool:
        return True

    def compile(self, kernel: Kernel, bin: Bin | None) -> Task:
        raise InputError(
            "gepass plans GE graphs, but cannot execute them",
            hint="write the plan with `-o FILE.air`, and compile that with atc",
        )
