"""Judges a `test` block's expectations against the run that it asked for."""

from __future__ import annotations

from collections.abc import Iterable

from gepass.lang.check.cases import TestCase
from gepass.lang.check.terms import Term
from gepass.lang.eval.interpreter import Interpreter
from gepass.lang.library.display import written
from gepass.lang.syntax.tree import ExpectMessage
from gepass.support.diagnostics import Diagnostic, GepassError


def judge(
    test: TestCase, interpreter: Interpreter | None, diagnostics: Iterable[Diagnostic]
) -> list[Diagnostic]:
    """The expectations that failed. `interpreter` is None if the run did."""
    diagnostics = list(diagnostics)
    errors = [each for each in diagnostics if each.severity == "error"]
    expects_error = any(message.kind.text == "error" for message in test.messages)
    if (errors or interpreter is None) and not expects_error:
        failure = Diagnostic(
            "error", f"the run of {written(test.name)} failed", (test.span,), code="test"
        )
        return [failure, *errors]
    failed = [_judge_message(message, diagnostics) for message in test.messages]
    if interpreter is not None:
        # The run loaded the file again, with the test's params, and the expectations see those.
        twins = (each for each in interpreter.program.tests if _same(each, test))
        failed += [_judge_condition(term, interpreter) for term in next(twins, test).conditions]
    return list(filter(None, failed))


def _same(one: TestCase, other: TestCase) -> bool:
    return one.span.start == other.span.start and one.span.source.text == other.span.source.text


def _judge_message(expected: ExpectMessage, diagnostics: list[Diagnostic]) -> Diagnostic | None:
    severity, wanted = expected.kind.text.replace("warn", "warning"), expected.message.text
    found = [each for each in diagnostics if each.severity == severity]
    # The source lines are left out: they hold the text of a `warn` whether or not it is right.
    if any(wanted in text for each in found for text in (each.message, *each.notes)):
        return None
    notes = tuple(f"it gave: {each.message}" for each in found)
    message = f"the run gave no {severity} with {written(wanted)}"
    return Diagnostic("error", message, (expected.span,), notes=notes, code="test")


def _judge_condition(term: Term, interpreter: Interpreter) -> Diagnostic | None:
    try:
        value = interpreter.evaluate(term)
    except GepassError as error:
        return error.diagnostics[0]
    if value:
        return None
    notes = tuple(f"{text} is {shown}" for text, shown in interpreter.evidence(term))
    message = f"this expectation is {'unknown' if value is None else 'false'}"
    return Diagnostic("error", message, (term.span,), notes=notes, code="test")
