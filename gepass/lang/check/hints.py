"""What to suggest for the type mistakes that people make most."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gepass.lang.library.fields import FIELDS
from gepass.lang.library.signatures import Signature
from gepass.lang.library.types import BOOL, ENGINE, KERNEL, NODE, STR, TENSOR, Type, list_of
from gepass.support.diagnostics import did_you_mean

_FOREIGN_NAMES = {
    "True": "write `true`",
    "False": "write `false`",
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


def for_dtype(name: str) -> str | None:
    """None if `name` may be a dtype. They are open-ended, so only other tools' spellings show."""
    ours = numpy_spelling(name)
    return None if ours == name else f'dtypes have NumPy\'s names: write "{ours}"'


def for_name(name: str, known: Iterable[str], wanted: Type | None) -> str | None:
    hint = _FOREIGN_NAMES.get(name) or did_you_mean(name, known)
    if hint is None and wanted == ENGINE:
        return f'declare it: engine {name} {{ backend = "ort" }}'
    if hint is None and name[0].isupper():
        return f'for an op type, write a string: "{name}"'
    return hint


def for_field(owner: Type, name: str) -> str | None:
    if owner.item:
        if name in FIELDS.get(owner.item, {}):
            return f"take one item, as in `[0].{name}`, or all, as in `[x.{name} for x in ...]`"
        return "write `len(...)`" if name in ("length", "len", "size", "count") else None
    fields = FIELDS.get(owner, {})
    if _FOREIGN_FIELDS.get(name) in fields:
        return f"did you mean `{_FOREIGN_FIELDS[name]}`?"
    if owner == NODE and name in FIELDS[TENSOR]:
        return f"a tensor has it, as in `.outputs[0].{name}`"
    listed = f"it has {', '.join(sorted(fields))}" if fields else None
    return did_you_mean(name, fields) or listed


_MISMATCHES = {
    (STR, ENGINE): "write the engine's name without quotes",
    (KERNEL, NODE): "a kernel's nodes are its `.nodes`",
    (NODE, KERNEL): "a node's kernel is its `.kernel`",
    (TENSOR, NODE): "the node that makes a tensor is its `.producer`",
    (list_of(BOOL), BOOL): "put `all(...)` or `any(...)` around it",
    (None, BOOL): "compare it with something; only a Bool is true or false",
    (None, STR): "turn it into text with `str(...)`",
}


def for_mismatch(given: Type, wanted: Type) -> str | None:
    return _MISMATCHES.get((given, wanted)) or _MISMATCHES.get((None, wanted))


def for_operands(operator: str, given: Sequence[Type]) -> str | None:
    innermost = {type.innermost for type in given}
    if innermost == {ENGINE, STR}:
        return for_mismatch(STR, ENGINE)
    if innermost == {NODE, STR}:
        return "a node's op type is its `.op`, and its name is its `.name`"
    if operator == "+" and STR in given:
        return "turn the other side into text with `str(...)`"
    if operator in ("==", "!=") and given[1].item == given[0]:
        return "to look for an item in a list, write `in`"
    return None


def for_call(name: str, forms: Sequence[Signature]) -> str:
    shown = (", ".join(map(str, form.parameters)) for form in forms)
    return "it takes " + " or ".join(f"{name}({parameters})" for parameters in shown)
