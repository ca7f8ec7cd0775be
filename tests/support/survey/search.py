"""Which forms of an op are tried."""

import random

from tests.support.survey import variations
from tests.support.survey.forms import seeds
from tests.support.survey.trials import is_error

_KINDS = (
    variations.versions,
    variations.types,
    variations.attributes,
    variations.ports,
    variations.shapes,
    variations.feeding,
)


def survey(runner, op, effort, rounds=1):
    """Every seed, every single step from some of them, and then random walks from what passed.

    More rounds only add walks, so they find all that fewer do.
    """
    chance = random.Random(op)
    trials, passed, seen = [], [], set()

    def attempt(form):
        if str(form) not in seen:
            seen.add(str(form))
            if trial := runner.trial(form):
                trials.append(trial)
                if trial.features and not trial.fault:
                    passed.append(form)

    for form in seeds()[op]:
        attempt(form)
    starts = list(passed) or [trial.form for trial in trials][:2]
    if not starts:
        return trials
    first = max(starts, key=_how_usual)
    for form in (first, *chance.sample(starts, min(len(starts), effort))):
        attempt(form.varied(dynamic=True))
        for other in _steps(variations.versions, form):
            attempt(other)
    for kind in _KINDS[1:]:
        for other in _steps(kind, first):
            attempt(other)
    for other in _steps(variations.fractions, first):
        attempt(other)
    if op in ("Cast", "CastLike"):
        for other in variations.conversions(first):
            attempt(other)
    richness = len(first.schema.attributes if first.schema else ()) + len(first.operands)
    for _ in range(rounds):
        for _ in range(effort * 2 * (1 + richness)):
            attempt(_near(chance.choice(passed or starts), chance))
        # What a fault's neighbours have in common is its cause.
        for _ in range(min(8 * len(_wrong(trials)), 15 + 15 * effort) if passed else 0):
            attempt(_near(chance.choice(_wrong(trials)), chance))
    return trials


def _near(form, chance):
    for kind in chance.choices(_KINDS, (2, 2, 4, 1, 4, 2), k=chance.randint(1, 2)):
        form = chance.choice(_steps(kind, form) or [form])
    return form


def _wrong(trials):
    return [trial.form for trial in trials if trial.fault and not is_error(trial.fault)]


def _steps(kind, form):
    if kind is variations.versions and form.schema is None:
        return []
    try:
        return list(kind(form))
    except (ValueError, TypeError, IndexError):  # An earlier step made the form invalid.
        return []


def _how_usual(form):
    operands = [operand for operand in form.operands if operand]
    plain = all(o.is_array and o.value.size for o in operands)
    usual = all(o.dtype in ("float32", "int64", "bool") for o in operands)
    return plain, usual, len(operands), min(operands[0].value.ndim, 4) if plain and operands else 0
