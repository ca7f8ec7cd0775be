"""A weight format's library: the blocking loops of a matmul by packed weights."""

from __future__ import annotations

from gepass.backends.native.codegen.calls import Unit, buffer_at
from gepass.backends.native.codegen.microkernel import Operands, Tiling, words_on
from gepass.backends.native.cpu import Cpu
from gepass.backends.native.formats import FLOAT32, WeightFormat
from gepass.backends.native.formats.base import WORD
from gepass.backends.native.formats.blocks import IntegerBlocks
from gepass.backends.native.schedule.records import MatMulField, PackedField, TaskField
from gepass.backends.native.vectors.builder import Function, Register

_WIDENED = Tiling(FLOAT32, packed=True)


def library_text(form: WeightFormat, cpu: Cpu) -> str:
    texts = [Tiling(form, packed=True).text(cpu), _packed_matmul(Function(cpu), form)]
    if form.widens:
        texts.append(_WIDENED.text(cpu))
    if isinstance(form, IntegerBlocks):
        texts.append(_round(Function(cpu), form))
    return "\n".join(texts)


def exports(form: WeightFormat) -> tuple[str, ...]:
    return ("packed_matmul", "round") if isinstance(form, IntegerBlocks) else ("packed_matmul",)


def _packed_matmul(function: Function, form: WeightFormat) -> str:
    unit, group, blocking = Unit.of(function), form.weights, function.cpu.blocking
    task, zero = unit.task, function.constant(0)
    nr, panels = blocking.nr, blocking.nc // blocking.nr
    # Across first: a block of the left operand stays in the cache, and the weights are prefetched.
    across = unit.blocks(TaskField.COLUMNS, TaskField.BLOCK_COLUMNS)
    block = unit.number % across
    rows, columns = unit.rows(unit.number / across), unit.columns(block)
    height = rows[1] - rows[0]
    groups, matrices = task.field(MatMulField.GROUPS), task.field(PackedField.MATRICES)
    left, row_stride, _ = unit.left(zero, rows[0])
    weights = buffer_at(unit.frame, task.field(PackedField.PANELS_SLOT))
    tile = unit.scratch.offset("i8", task.field(PackedField.TILE))
    kc = groups.ceil_div(groups.ceil_div(task.field(PackedField.KC)))
    with function.span(0, matrices * panels) as panel:
        width = (columns[1] - columns[0] - panel % panels * nr).at_most(nr)
        first = (block * matrices * panels + panel) * groups
        with function.when(width > 0), function.span(0, groups, kc) as k:
            right, taken = (
                words_on(weights, (first + k) * group.words * nr),
                (groups - k).at_most(kc),
            )
            # Groups without headers are summed as one.
            outer, merged = (taken, zero + 1) if group.header else (zero + 1, taken)
            operands = Operands(
                left=words_on(left, k * form.activations.words),
                row_stride=row_stride,
                depth_stride=zero + 1,
                right=right,
                outer=outer,
                outer_step=zero + group.words * nr,
                inner=merged * group.body,
                inner_step=zero + nr,
                result=words_on(tile, panel * nr),
                result_stride=matrices * blocking.nc,
                accumulate=k,
                ahead=words_on(right, taken * group.words * nr),
                ahead_step=zero + nr * WORD * group.words // group.body,
            )
            # Several tiles of rows share one widening. The values are the same either way.
            shares = height > form.tile_rows(function.cpu) if form.widens else zero > 0
            with function.when(~shares):
                Tiling(form, packed=True).run(operands, height, width)
            if form.widens:
                with function.when(shares):
                    wide = unit.scratch.offset("i8", task.field(PackedField.WIDENED))
                    _widen(form, right, taken, wide)
                    step = -(-nr * WORD * group.words // form.group_size)
                    depth = taken * form.group_size
                    operands = operands._replace(
                        right=wide, outer=zero + 1, inner=depth, ahead_step=zero + step
                    )
                    _WIDENED.run(operands, height, width)
    unit.run_nest(task.follow(TaskField.NEST), rows, columns, tile, matrices * blocking.nc)
    return function.text("packed_matmul")


def _widen(form: WeightFormat, panel: Register, groups: Register, target: Register) -> None:
    """So many groups of a panel, as a panel of float32."""
    function, group = panel.function, form.weights
    lanes, nr = function.cpu.lanes, function.cpu.blocking.nr
    each = form.group_size // group.body
    with function.span(0, groups) as number:
        source = words_on(panel, number * group.words * nr)
        rows = words_on(target, number * form.group_size * nr)
        for column in range(0, nr, lanes):
            header = [
                words_on(source, at * nr + column).load("i32", lanes) for at in range(group.header)
            ]
            with function.span(0, function.constant(group.body)) as at:
                words = words_on(source, (at + group.header) * nr + column).load("i32", lanes)
                for row, values in enumerate(form.load(words, header)):
                    words_on(rows, (at * each + row) * nr + column).store(values)


def _round(function: Function, form: IntegerBlocks) -> str:
    """A unit of the task that rounds a left operand. Each of its rows is one group."""
    unit = Unit.of(function)
    source, target = unit.source_and_target()
    with function.span(*unit.rows(unit.number)) as group:
        *header, body = form.rounded(words_on(source, group * form.block).load("float", form.block))
        for at, words in enumerate((*header, body)):
            words_on(target, group * form.activations.words + at).store(words)
    return function.text("round")
