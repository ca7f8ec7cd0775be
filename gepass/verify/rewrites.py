"""Checks each distinct `replace` and `expand`, and chooses the bodies of the expansions."""

from __future__ import annotations

import math
from collections.abc import Hashable

from gepass.ir import Origin, Plan
from gepass.ir.record import Rewrite
from gepass.support.diagnostics import Diagnostic, PlanError, counted
from gepass.targets.onnx.rewriting.bodies import is_inlined, why_no_body
from gepass.targets.onnx.rewriting.excerpts import Excerpt
from gepass.targets.onnx.rewriting.stable import has_own_body, has_stable_definition
from gepass.targets.onnx.source import model_source
from gepass.verify.equivalence import Agrees, Differs, Unchecked, Verdict, compare_forms


def choose_body(rewrite: Rewrite) -> str | None:
    """Gives an expansion a body that passes the check. Returns why there is none, if so.

    ONNX's body is kept if it gives stock's very bits, as it does for the ops that stock itself
    runs by their bodies. Otherwise a stable one comes first.
    """
    node = rewrite.last
    if reason := why_no_body(node):
        return reason
    if is_inlined(node):
        rewrite.error = 0
        return None
    verdict = _verdict(rewrite)
    suffices = isinstance(verdict, Agrees) and (verdict.error == 0 or not has_own_body(node))
    if not suffices and has_stable_definition(node) and not why_no_body(node, stable=True):
        rewrite.stable = True
        own = _verdict(rewrite)
        if isinstance(own, Agrees) or (
            isinstance(own, Unchecked) and not isinstance(verdict, Agrees)
        ):
            verdict = own
        else:
            rewrite.stable = False
    if isinstance(verdict, Differs):
        rewrite.fault = f"its body differs from it: {verdict.how}"
    else:
        _record(rewrite, verdict)
    return rewrite.fault


def check_rewrites(plan: Plan) -> list[Diagnostic]:
    """Raises a `PlanError` for a replacement that differs. Returns the warnings and notes."""
    unchecked: dict[tuple[Origin, str], list[Rewrite]] = {}
    admitted: dict[tuple[Origin, float], list[float]] = {}
    narrowed: dict[Origin, str] = {}
    for rewrite in plan.record.rewrites:
        if rewrite.function:
            verdict = _verdict(rewrite)
            if isinstance(verdict, Differs):
                raise _differs(rewrite, verdict)
            _record(rewrite, verdict)
            if isinstance(verdict, Agrees) and verdict.out_of_range:
                narrowed.setdefault(rewrite.origin, verdict.out_of_range)
        if rewrite.unchecked:
            unchecked.setdefault((rewrite.origin, rewrite.unchecked), []).append(rewrite)
        elif rewrite.tolerance:
            admitted.setdefault((rewrite.origin, rewrite.tolerance), []).append(rewrite.error or 0)

    said = []
    for (origin, reason), (first, *others) in unchecked.items():
        more = f" and {len(others):,} more" if others else ""
        message = f'the rule `{origin.rule}` is unchecked at "{first.last.name}"{more}: {reason}'
        said.append(
            Diagnostic("warning", message, tuple(filter(None, [origin.span])), code="rewrite")
        )
    for origin, how in narrowed.items():
        message = f"the rule `{origin.rule}` holds only for values that suit float16: {how}"
        said.append(
            Diagnostic("warning", message, tuple(filter(None, [origin.span])), code="rewrite")
        )
    for (origin, tolerance), errors in admitted.items():
        message = (
            f"the rule `{origin.rule}` approximates in {counted(len(errors), 'place')}: it differs "
            f"by up to {max(errors):.1e} on samples, within its tolerance of {tolerance:g}"
        )
        said.append(Diagnostic("note", message, tuple(filter(None, [origin.span])), code="rewrite"))
    return said


def _verdict(rewrite: Rewrite) -> Verdict:
    excerpt = Excerpt(rewrite)
    known: dict[Hashable, object] = model_source(rewrite.last.graph).bodies
    key = Verdict, excerpt.key()
    verdict = known.get(key)
    if not isinstance(verdict, Verdict):
        verdict = known[key] = compare_forms(excerpt, rewrite.tolerance)
    return verdict


def _record(rewrite: Rewrite, verdict: Agrees | Unchecked) -> None:
    if isinstance(verdict, Agrees):
        rewrite.error = verdict.error
    else:
        rewrite.unchecked = verdict.reason


def _differs(rewrite: Rewrite, verdict: Differs) -> PlanError:
    assert rewrite.function is not None
    nodes = ", ".join(f'"{node.name}" ({node.op})' for node in rewrite.replaced[-4:])
    hint = None
    if 0 < verdict.error < 0.1:
        enough = 10.0 ** math.ceil(math.log10(verdict.error))
        hint = f"to admit that, add `with {{tolerance: {enough:g}}}`"
    return PlanError(
        f"the rule `{rewrite.origin.rule}` changes the model: `{rewrite.function.name}` differs "
        f"from {nodes}",
        *filter(None, [rewrite.origin.span]),
        notes=[verdict.how],
        hint=hint,
    )
