"""Gives the cells of an op table their meaning, and reports each that has none."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from attrs import evolve

from gepass.ir.phases import GRAPH_KNOWN
from gepass.lang.check import terms
from gepass.lang.check.checker import Checker
from gepass.lang.check.names import Namespace
from gepass.lang.check.terms import Term
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.types import BOOL, NODE
from gepass.lang.op_tables import words
from gepass.lang.op_tables.columns import WrittenRow, read_rows
from gepass.lang.op_tables.table import Bounds, OpRow, OpTable
from gepass.lang.problems import Problems
from gepass.lang.syntax import tree as syntax
from gepass.support.collections import grouped
from gepass.support.diagnostics import InputError, Source, Span, did_you_mean
from gepass.targets import ONNX

_OP = re.compile(
    r"(?:(?P<domain>[\w.]*)::?|(?P<dotted>(?:ai|com|org)(?:\.[a-z_0-9]+)+|onnx)\.(?=[A-Z])"
    r"|(?P<own>ai\.onnx|onnx)\.)?"
    r"(?P<op>[A-Za-z_]\w*(?:[.-][^\W\d]\w*)*)(?:[- ]v?[0-9]{1,2}\+?| ?\(v?[0-9]{1,2}\+?\))?"
)
"""The version after a name, as in `Conv-11`, only says which definition the vendor read."""
_STATUSES = {"deprecated", "experimental", "fallback", "partial", "planned", "removed", "cpu"}
_COMMON_DTYPES = ("float32", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool")
_MOST_OPS_LOOKED_UP = 500
_NO_LIMIT = ("", "-", "any", "all", "n/a", "*")


def check_op_table(
    path: Path, setting: Span, columns: Mapping[str, str], names: Namespace
) -> OpTable:
    """`where` sees `names`, which are those of the file that names the table."""
    try:
        written = list(read_rows(path, columns, names.problems))
    except InputError as error:
        names.problems.add(
            *(evolve(each, spans=each.spans or (setting,)) for each in error.diagnostics)
        )
        return OpTable(path, {})
    checker = _RowChecker(names)
    rows = grouped((row.op.casefold(), row) for row in map(checker.check, written) if row)
    for alike in rows.values():
        bare = {(row.domain, row.supported): row for row in alike if not row.has_limits}
        for (domain, supported), row in bare.items():
            if not supported and (other := bare.get((domain, True))):
                message = f"this op table says both that {row.op} is supported and that it is not"
                names.problems.error("op-table", message, row.span, other.span)
    if not written:
        message = f"the op table {path} has no rows"
        names.problems.warn("op-table", message, setting, "so the engine takes no op")
    return OpTable(path, rows)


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
        elif named[0].casefold() in _STATUSES:
            message = f"`{named[0]}` looks like a heading, and its meaning is unknown"
            hint = "write `Supported` or `Unsupported` there, or start the row with `#`"
            self._problems.error("op-table", message, row.span, hint=hint)
        prefix = named and (named["dotted"] or named["own"] or named["domain"])
        domain = cells.get("domain", prefix)
        ranks, opsets = self._ranks(row), self._opsets(row)
        dtypes, where = self._dtypes(row), self._condition(row)
        return named and OpRow(
            row.number,
            row.span.find(named[0]) or row.span,
            named["op"],
            domain and re.sub(r"^((ai\.)?onnx|default|\(default\))$", "", domain.casefold()),
            dtypes,
            ranks,
            opsets,
            "static" in cells,
            where,
            row.supported,
        )

    def _bounds(self, row: WrittenRow, column: str) -> tuple[int | None, int | None, int | None]:
        text = row.cells.get(column, "")
        if (found := words.bounds(text)) is None and text.casefold() not in _NO_LIMIT:
            self._mistake(row, column, "a whole number or a range")
        return found or (None, None, None)

    def _ranks(self, row: WrittenRow) -> Bounds:
        low, high, alone = self._bounds(row, "max_rank")
        return low, high if alone is None else alone

    def _opsets(self, row: WrittenRow) -> Bounds:
        low, high, alone = self._bounds(row, "opset")
        if alone is not None:
            hint = "in the engine's `columns`, map its heading to min_opset, max_opset or ignore"
            self._mistake(row, "opset", "a range such as 7-13 or 7+", hint)
        least, most = self._bounds(row, "min_opset"), self._bounds(row, "max_opset")
        return low or least[0] or least[2], high or most[1] or most[2]

    def _mistake(self, row: WrittenRow, column: str, wanted: str, hint: str | None = None) -> None:
        text = row.cells[column]
        self._problems.error(
            "op-table",
            f'`{column}` must be {wanted}, not "{text[:60]}"',
            row.span.find(text) or row.span,
            hint=hint or "an empty cell sets no limit",
        )

    def _dtypes(self, row: WrittenRow) -> tuple[str, ...]:
        text = row.cells.get("dtypes", "")
        if text.casefold() in ("all", "any", "*") or not (row.supported or text.strip("-")):
            return ()
        dtypes = words.dtype_words(text)
        for dtype, word in dtypes.items():
            if not words.is_dtype(dtype):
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
