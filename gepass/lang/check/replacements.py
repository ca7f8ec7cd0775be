"""`function` declarations, and the calls of them that `replace` makes."""

from __future__ import annotations

from collections.abc import Sequence

from gepass.ir.replacement import Replacement
from gepass.lang.check import terms
from gepass.lang.check.checker import Checker
from gepass.lang.check.names import Namespace
from gepass.lang.check.terms import Term, invalid
from gepass.lang.library.display import ABSENT
from gepass.lang.library.signatures import Signature
from gepass.lang.library.types import ANY, NODE, TENSOR, list_of
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import InputError, Span, counted, did_you_mean
from gepass.targets import ONNX

_TENSORS = list_of(TENSOR)
_AS_OPERANDS = Signature(
    (), _TENSORS, lambda _, tensors: tuple(None if each is ABSENT else each for each in tensors)
)


def check_function(function: syntax.Function, names: Namespace) -> Replacement:
    name, quoted = function.name, function.text.span
    try:
        text = Span(quoted.source, quoted.start + 3, quoted.end - 3)
        return ONNX.parse_function(name.text, name.span, text)
    except InputError as error:
        names.problems.add(*error.diagnostics)
        return Replacement(name.text, name.span, "", (), (), results=0)


def check_call(call: syntax.Expr, checker: Checker) -> list[Term]:
    """The function, and the list of its arguments."""
    if not isinstance(call, syntax.Call):
        hint = "write `replace n by name(n.inputs[0])`, and declare `function name`"
        checker.problems.error("arguments", "`by` needs a call of a function", call.span, hint=hint)
        return []
    name, names = call.function, checker.names
    function = names.find(name.text, Replacement, name.span)
    arguments = [checker.check(argument) for argument in call.arguments]
    if not isinstance(function, Replacement):
        declaration = f'function {name.text} """(x) => (y) {{ y = Relu(x) }}"""'
        misspelt = did_you_mean(name.text, names.visible(Replacement))
        hint = misspelt or names.hint_to_declare(name.span, declaration)
        names.missing("`function` named", name.text, name.span, hint)
        return []
    parameters = (*function.inputs, *function.attributes)
    if function.results and len(arguments) != len(parameters):
        wanted = f"{counted(len(parameters), 'argument')} ({', '.join(parameters)})"
        message = f"`{name.text}` takes {wanted}, not {len(arguments)}"
        checker.problems.error("arguments", message, call.span, function.span)
    attributes: Sequence[str | None] = [None] * len(function.inputs) + [*function.attributes]
    checked = tuple(map(_check_argument, arguments, attributes, [checker] * len(arguments)))
    listed = terms.ListOf(call.span, list_of(ANY), checked)
    return [terms.Constant(name.span, ANY, (), function), listed]


def _check_argument(term: Term, attribute: str | None, checker: Checker) -> Term:
    if term.type.is_data and not term.type.holds_map:
        return term
    if attribute is None and term.type in (TENSOR, _TENSORS):
        return (
            term if term.type == TENSOR else terms.Apply(term.span, _TENSORS, (term,), _AS_OPERANDS)
        )
    message = f"a function takes tensors and values, but this is {term.type.with_article}"
    hint = "a node's tensors are its `.inputs` and `.outputs`" if term.type == NODE else None
    if attribute is not None:
        message = f"the attribute `{attribute}` takes a value, but this is {term.type.with_article}"
        hint = "a call gives the function's inputs first, and then its attributes"
    checker.problems.error("type", message, term.span, hint=hint)
    return invalid(term.span)
