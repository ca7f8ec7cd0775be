"""Gives the cells of an op table their meaning, and reports each that has none."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from attrs import evolve

from gepass.ir.phases import GRAPH_KNOWN
from gepass.lang.check import terms
from gepass.lang.check.checker import Checker
from gepass.lang.check.hints import numpy_spelling
from gepass.lang.check.names import Namespace
from gepass.lang.check.terms import Term
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.types import BOOL, NODE
from gepass.lang.op_tables.reading import WrittenRow, read_rows
from gepass.lang.op_tables.table import OpRow, OpTable
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import InputError, Source, Span, did_you_mean
from gepass.targets import ONNX

_OP = re.compile(r"(?:([\w.]*)::)?([A-Za-z_]\w*(?:[.-]\w+)*)")
_RANK = re.compile(r"([0-9]{1,4})(?:[.,]0*)?")
_DTYPE = re.compile(
    r"bool|string|bfloat16|float(16|32|64)|float[468]_e\dm\d\w*|u?int(2|4|8|16|32|64)"
    r"|complex(32|64|128)|qu?int(8|16|32)|hifloat8"
)
_COMMON_DTYPES = ("float32", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool")
_MOST_OPS_LOOKED_UP = 500
_TRUTH = {
    **dict.fromkeys(("true", "yes", "y", "1", "x"), True),
    **dict.fromkeys(("false", "no", "n", "0"), False),
}


def check_op_table(path: Path, setting: Span, names: Namespace) -> OpTable:
    """`where` sees `names`, which are those of the file that names the table."""
    rows: defaultdict[str, list[OpRow]] = defaultdict(list)
    try:
        written = read_rows(path, names.problems)
    except InputError as error:
        names.problems.add(
            *(evolve(each, spans=each.spans or (setting,)) for each in error.diagnostics)
        )
        return OpTable(path, {})
    checker = _RowChecker(names)
    for row in written:
        if row.cells and (checked := checker.check(row)):
            rows[checked.op.casefold()].append(checked)
    if not any(row.cells for row in written):
        message = f"the op table {path} has no rows"
        names.problems.warn("op-table", message, setting, "so the engine takes no op")
    return OpTable(path, dict(rows))


def warn_of_misspelt_ops(table: OpTable, problems: Problems) -> None:
    """For ONNX graphs. A table may list ops of its own, so only a near miss is worth a word."""
    standard = ONNX.standard_ops()
    folded = set(map(str.casefold, standard))
    unknown = (r for op, rows in table.rows.items() if op not in folded for r in rows)
    for row in islice((row for row in unknown if not row.domain), _MOST_OPS_LOOKED_UP):
        as_long = (op for op in standard if abs(len(op) - len(row.op)) <= 1)
        if hint := did_you_mean(row.op, as_long, cutoff=0.85):
            advice = f"{hint} If not, give the op its `domain`"
            problems.warn("op-table", f"ONNX has no op {row.op}", row.span, advice)


class _RowChecker:
    def __init__(self, names: Namespace) -> None:
        self._names = names
        self._problems = names.problems
        self._conditions: dict[str, Term] = {}

    def check(self, row: WrittenRow) -> OpRow | None:
        cells = row.cells
        named = _OP.fullmatch(cells.get("op", ""))
        if not cells.get("op"):
            message = "this row has no `op`"
            self._problems.error("op-table", message, row.span, hint="give each row its own")
        elif named is None:
            self._mistake(row, "op", "the name of one op", "give each op a row of its own")
        domain = cells.get("domain", named and named[1])
        rank = _RANK.fullmatch(cells.get("max_rank", ""))
        if "max_rank" in cells and rank is None:
            self._mistake(row, "max_rank", "a whole number")
        static = _TRUTH.get(cells.get("static", "no").casefold())
        if static is None:
            self._mistake(row, "static", "yes or no")
        dtypes, where = self._dtypes(row), self._condition(row)
        return named and OpRow(
            row.number,
            row.span.find(named[0]) or row.span,
            named[2],
            domain and ("" if domain.casefold() in ("ai.onnx", "onnx") else domain.casefold()),
            dtypes,
            rank and int(rank[1]),
            bool(static),
            where,
        )

    def _mistake(self, row: WrittenRow, column: str, wanted: str, hint: str | None = None) -> None:
        text = row.cells[column]
        self._problems.error(
            "op-table",
            f'`{column}` must be {wanted}, not "{text[:60]}"',
            row.span.find(text) or row.span,
            hint=hint or "an empty cell sets no limit",
        )

    def _dtypes(self, row: WrittenRow) -> tuple[str, ...]:
        words = re.findall(r"[^\s,;|/()\[\]'\"\uff0c\u3001]+", row.cells.get("dtypes", ""))
        dtypes = {numpy_spelling(word): word for word in words if word.casefold() != "tensor"}
        for dtype, word in dtypes.items():
            if not _DTYPE.fullmatch(dtype):
                hint = did_you_mean(dtype, _COMMON_DTYPES) or "an empty cell sets no limit"
                message = f'`dtypes` names "{word[:60]}", which is no type'
                self._problems.error(
                    "op-table", message, row.span.find(word) or row.span, hint=hint
                )
        return tuple(dtypes)

    def _condition(self, row: WrittenRow) -> Term | None:
        text = row.cells.get("where")
        if text is not None and text not in self._conditions:
            source = row.span.source
            self._conditions[text] = self._check(Source(source.path, text, source.first_line))
        return None if text is None else self._conditions[text]

    def _check(self, source: Source) -> Term:
        from gepass.lang.syntax.parser import parse_query  # Most runs need no Lark.

        span = Span(source, 0, len(source.text))
        try:
            expr = parse_query(source)
        except InputError as error:
            self._problems.add(*error.diagnostics)
            return terms.invalid(span)
        if isinstance(expr, syntax.Rule):
            self._problems.error("op-table", "`where` is a condition on `n`, not a `match`", span)
            return terms.invalid(span)
        why = "an engine's ops are known before anything is placed; write a rule"
        checker = Checker(self._names, GRAPH_KNOWN, "an op table", why)
        checker.declare(syntax.Word(span, "n"), NODE)
        term = checker.expect(expr, BOOL)
        if asked := _asks_for_support(term):
            hint = "the answer could depend on itself; write a rule with `forbid`"
            message = "an op table cannot call `supports`"
            self._problems.error("op-table", message, span, asked, hint=hint)
        return term


def _asks_for_support(root: Term) -> Span | None:
    pending, seen = [root], {root}
    while pending:
        term = pending.pop()
        if isinstance(term, terms.Apply) and term.signature.run is FUNCTIONS["supports"][0].run:
            return term.span
        parts = (*term.parts, term.function.body) if isinstance(term, terms.Call) else term.parts
        pending += (part for part in parts if part not in seen)
        seen.update(parts)
    return None
