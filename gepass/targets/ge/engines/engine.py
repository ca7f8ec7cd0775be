"""One of GE's engines, as far as files tell of it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from gepass.diagnostics import InputError
from gepass.engines.executable import Bin
from gepass.engines.interface import YES, Engine, OpInfo, Support, no
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node
from gepass.targets.ge.engines.op_table import OpTable
from gepass.targets.ge.vocabulary import COLLECTIVE, number_of

_FUSING_ENGINES = ("aicore", "vector", "hccl", "local")
_AT_ITS_WORD = Support(True, checked=False)


class AscendEngine(Engine):
    _table: OpTable | None = None
    _table_version: tuple[int, int] | None = None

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
        path = Path(self.spec.options["ops_info"])
        try:
            status = path.stat()
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(
                f"cannot read {path}, the op table of {self.spec.name}: {cause}"
            ) from None
        if self._table_version == (status.st_mtime_ns, status.st_size):
            return False
        self._table, self._table_version = OpTable(path), (status.st_mtime_ns, status.st_size)
        return True

    def ops(self) -> Iterable[OpInfo]:
        return self._table.ops() if self._table else ()

    def supports(self, node: Node) -> Support:
        return self._table.supports(node) if self._table else _AT_ITS_WORD

    def can_fuse(self, node: Node) -> Support:
        attrs = node.attrs
        if self.spec.name not in _FUSING_ENGINES:
            return no(f"it runs on {self.spec.name}, and not on {' or '.join(_FUSING_ENGINES)}")
        if node.bodies:
            return no("it owns subgraphs")
        if number_of(attrs, COLLECTIVE):
            return YES
        support = attrs.get("supportSuperKernel")
        if support is None:
            return no("it has no `supportSuperKernel`, which a `set` rule can supply")
        if support != 1:
            return no(f"its `supportSuperKernel` is {support!r}, not 1")
        if number_of(attrs, "local_memory_size") > 0:
            return no("it needs local memory (`local_memory_size` is above 0)")
        if number_of(attrs, "_op_ensure_reuse_binary") and not number_of(attrs, "_tiling_sink_op"):
            return no(
                "it is tiled on the host (`_op_ensure_reuse_binary` without `_tiling_sink_op`)"
            )
        return YES

    def can_wait(self) -> bool:
        return True

    def compile(self, kernel: Kernel, bin: Bin | None) -> Task:
        raise InputError(
            "gepass plans GE graphs, but cannot execute them",
            hint="write the plan with `-o FILE.air`, and compile that with atc",
        )
