"""Rules, checked."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import frozen

from gepass.ir import Origin
from gepass.ir.phases import GROUPED, Phase
from gepass.lang.actions import ACTIONS
from gepass.lang.check import terms
from gepass.lang.check.actions import CheckedAction, check_action
from gepass.lang.check.checker import Checker
from gepass.lang.check.names import Namespace
from gepass.lang.check.patterns import Pattern, check_pattern
from gepass.lang.check.terms import Term
from gepass.lang.library.types import BOOL
from gepass.lang.syntax import tree as syntax
from gepass.support.diagnostics import Span


@frozen
class Premise:
    """A `let`, whose value goes to `slot`, or a condition: a `where`, or a part of its `and`."""

    term: Term
    slot: int | None = None


@frozen(eq=False, repr=False)
class Rule:
    name: str
    description: str
    span: Span
    """Of its name."""
    text: str
    priority: int
    optional: bool
    phase: Phase
    op_types: list[tuple[str, Span]]
    pattern: Pattern
    match_span: Span
    premises: tuple[Premise, ...]
    lets: tuple[Term, ...]
    actions: tuple[CheckedAction, ...]


def check_rule(rule: syntax.Rule, names: Namespace) -> Rule:
    error = names.problems.error
    name = rule.name
    priorities = [clause for clause in rule.clauses if isinstance(clause, syntax.Priority)]
    matches = [c for c in rule.clauses if isinstance(c, syntax.Match | syntax.MatchKernel)]
    verbs = [clause.verb for clause in rule.clauses if isinstance(clause, syntax.Action)]
    if len(priorities) > 1:
        error("duplicate", "a rule has one priority", priorities[1].span, priorities[0].span)
    if len(matches) > 1:
        hint = "join chains with a comma: `match a -> c, b -> c`"
        error("duplicate", "a rule has one `match`", matches[1].span, matches[0].span, hint=hint)
    uses = [clause for clause in rule.clauses if isinstance(clause, syntax.Let | syntax.Where)]
    if matches and uses and uses[0].span.start < matches[0].span.start:
        error("syntax", "`match` must come before any `let` or `where`", matches[0].span)
    priority = priorities[0].value if priorities else 0

    checker = _checker_for(verbs, names)
    pattern = Pattern()
    for match in reversed(matches):
        pattern = check_pattern(match, checker)
    if pattern.of_kernels and checker.phase < GROUPED:
        hint = "a rule about kernels can `evict`, `dissolve`, `warn` or `error`"
        message = f"{checker.who} cannot match kernels, which are not formed yet"
        error("phase", message, matches[0].span, hint=hint)

    premises: list[Premise] = []
    actions = []
    for clause in rule.clauses:
        if isinstance(clause, syntax.Let):
            premises += _check_let(clause, checker)
        elif isinstance(clause, syntax.Where):
            premises += map(Premise, _conjuncts(checker.expect(clause.condition, BOOL)))
        elif isinstance(clause, syntax.Action):
            actions.append(check_action(clause, Origin(name.text, clause.span, priority), checker))

    chains = [chain for m in matches if isinstance(m, syntax.Match) for chain in m.chains]
    words = [word for chain in chains for binding in chain.bindings for word in binding.op_types]
    return Rule(
        name.text,
        rule.description,
        name.span,
        rule.span.text,
        priority,
        optional=any(isinstance(clause, syntax.Optional) for clause in rule.clauses),
        phase=checker.phase,
        op_types=[(word.text, word.span) for word in words],
        pattern=pattern,
        match_span=matches[0].span if matches else name.span,
        premises=tuple(premises),
        lets=tuple(checker.locals.values())[len(pattern.names) :],
        actions=tuple(actions),
    )


def _checker_for(verbs: list[str], names: Namespace) -> Checker:
    if not verbs:
        return Checker(names)
    first = min(verbs, key=lambda verb: ACTIONS[verb].phase)
    phase = ACTIONS[first].phase
    why = (
        f"`{first}` runs in phase {phase}; engines and marks can be read from phase 4, "
        "and streams, scopes and kernels from phase 6"
    )
    return Checker(names, phase, f"a rule with `{first}`", why)


def _check_let(let: syntax.Let, checker: Checker) -> list[Premise]:
    term, name = checker.check(let.value), let.name
    if name.text in checker.locals:
        hint = "a name keeps one value for the whole rule"
        message = f"this rule already has a `{name.text}`"
        checker.problems.error("duplicate", message, name.span, hint=hint)
    variable = checker.declare(name, term.type)
    variable.marks = term.marks
    if term.variables:
        return [Premise(term, variable.slot)]
    checker.locals[name.text] = term
    return []


def _conjuncts(term: Term) -> Iterator[Term]:
    if isinstance(term, terms.Logic) and not term.decisive:
        for part in term.parts:
            yield from _conjuncts(part)
    else:
        yield term
