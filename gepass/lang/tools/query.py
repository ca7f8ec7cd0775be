"""One-off questions about a plan."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from gepass.lang.check.checker import Checker
from gepass.lang.check.names import Namespace
from gepass.lang.check.rules import check_rule
from gepass.lang.eval.compiler import Compiler
from gepass.lang.eval.interpreter import Interpreter
from gepass.lang.eval.matches import Failure, Match
from gepass.lang.problems import Problems
from gepass.lang.program import Program
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.parser import parse_query
from gepass.support.diagnostics import Source


@frozen
class Table:
    """The matches of a query, with a column for each name."""

    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]
    unknown: int = 0
    """The candidates that ended unknown."""


def evaluate_query(text: str, program: Program, interpreter: Interpreter) -> Any:
    """An expression's value, or a `Table` for `match ... where ...`. It sees every file's names."""
    query, problems = parse_query(Source("<query>", text)), Problems()
    names = Namespace(problems, program.engines, Compiler.without_graph(), program.namespaces)
    if not isinstance(query, syntax.Rule):
        term = Checker(names).check(query)
        problems.raise_any()
        return interpreter.evaluate(term)
    rule = check_rule(query, names)
    problems.raise_any()
    outcomes = list(interpreter.run(rule))
    lets = [clause.name.text for clause in query.clauses if isinstance(clause, syntax.Let)]
    rows = [
        (*match.bound, *interpreter.values_of_lets(match))
        for match in outcomes
        if isinstance(match, Match)
    ]
    unknown = sum(isinstance(outcome, Failure) and outcome.unknown for outcome in outcomes)
    return Table((*rule.pattern.names, *lets), rows, unknown)
