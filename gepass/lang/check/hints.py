"""What to suggest for the type mistakes that people make most."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gepass.lang.check.terms import Term
from gepass.lang.fixes import change_sign
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.signatures import Signature
from gepass.lang.library.types import BOOL, ENGINE, KERNEL, NODE, STR, TENSOR, Type, list_of
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import Fix, Hint, Respelling, Span, change, did_you_mean

_FOREIGN_NAMES = {
    "True": Hint("write `true`", Respelling("True", "true")),
    "False": Hint("write `false`", Respelling("False", "false")),
    **dict.fromkeys(("None", "null", "unknown"), "test for unknown with `known(x)`, or use `??`"),
    "cpu": "the engines on the CPU are `ort`, `native` and `host`",
}
_FOREIGN_FIELDS = {
    "op_type": "op",
    "type": "op",
    "ndim": "rank",
    "size": "elements",
    "dims": "shape",
}
_FOREIGN_DTYPES = {
    **dict.fromkeys(("float", "fp32", "f32"), "float32"),
    **dict.fromkeys(("half", "fp16", "f16"), "float16"),
    **dict.fromkeys(("double", "fp64", "f64"), "float64"),
    "bf16": "bfloat16",
    "int": "int32",
    "long": "int64",
    "boolean": "bool",
    "str": "string",
}


def numpy_spelling(dtype: str) -> str:
    folded = dtype.lower().removeprefix("dt_")
    return _FOREIGN_DTYPES.get(folded, folded)


def for_dtype(name: str, span: Span) -> str | None:
    """None if `name` may be a dtype. They are open-ended, so only other tools' spellings show."""
    ours = numpy_spelling(name)
    hint = Hint(f'dtypes have NumPy\'s names: write "{ours}"', change(span, f'"{ours}"'))
    return None if ours == name else hint


def for_name(name: str, known: Iterable[str]) -> str | None:
    return _FOREIGN_NAMES.get(name) or did_you_mean(name, known)


def for_field(owner: Type, field: syntax.Field) -> str | None:
    name = field.name.text
    if owner.item:
        if name in FIELDS.get(owner.item, {}):
            return f"take one item, as in `[0].{name}`, or all, as in `[x.{name} for x in ...]`"
        hint = Hint("write `len(...)`", change(field.span, f"len({field.owner.span.text})"))
        return hint if name in ("length", "len", "size", "count") else None
    fields = FIELDS.get(owner, {})
    if (ours := _FOREIGN_FIELDS.get(name, "")) in fields:
        return Hint(f"did you mean `{ours}`?", Respelling(name, ours))
    if owner == NODE and name in FIELDS[TENSOR]:
        path = f"outputs[0].{name}"
        return Hint(f"a tensor has it, as in `.{path}`", Respelling(name, path))
    listed = f"it has {', '.join(sorted(fields))}" if fields else None
    return did_you_mean(name, fields) or listed


_MISMATCHES = {
    (KERNEL, NODE): ("a kernel's nodes are its `.nodes`", "{}.nodes"),
    (NODE, KERNEL): ("a node's kernel is its `.kernel`", "{}.kernel"),
    (TENSOR, NODE): ("the node that makes a tensor is its `.producer`", "{}.producer"),
    (list_of(BOOL), BOOL): ("put `all(...)` or `any(...)` around it", "all({})", "any({})"),
    (None, BOOL): ("compare it with something; only a Bool is true or false",),
    (None, STR): ("turn it into text with `str(...)`", "str({})"),
}
"""By the type that is given and the one that is wanted: the advice, and what to write instead."""
_QUOTED_NAME = re.compile(r"""(["'])(\w+)\1""")


def for_mismatch(given: Type, wanted: Type, span: Span) -> Hint | None:
    if (given, wanted) == (STR, ENGINE):
        names = _QUOTED_NAME.finditer(span.source.text, span.start, span.end)
        edits = tuple((Span(span.source, *name.span()), name[2]) for name in names)
        return Hint("write the engine's name without quotes", Fix("Remove the quotes", edits))
    advice, *forms = _MISMATCHES.get((given, wanted)) or _MISMATCHES.get((None, wanted), ("",))
    return Hint(advice, *(change(span, form.format(span.text)) for form in forms)) or None


def for_operands(operator: str, operands: Sequence[Term], span: Span) -> str | None:
    given = [operand.type for operand in operands]
    innermost = {type.innermost for type in given}
    if innermost == {ENGINE, STR}:
        return for_mismatch(STR, ENGINE, span)
    if innermost == {NODE, STR}:
        return "a node's op type is its `.op`, and its name is its `.name`"
    if operator == "+" and STR in given:
        return "turn the other side into text with `str(...)`"
    if operator in ("==", "!=") and given[1].item == given[0]:
        sign = Span(span.source, operands[0].span.end, operands[1].span.start).find(operator)
        fixes = [change_sign(sign, "in" if operator == "==" else "not in")] if sign else []
        return Hint("to look for an item in a list, write `in`", *fixes)
    return None


def for_call(name: str, forms: Sequence[Signature]) -> str:
    shown = (", ".join(map(str, form.parameters)) for form in forms)
    return "it takes " + " or ".join(f"{name}({parameters})" for parameters in shown)
