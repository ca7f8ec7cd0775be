"""From an op's trials to its entry in a table, and what they say against an entry."""

import math
from collections import Counter
from itertools import combinations

from tests.support.survey.trials import is_error
from tests.support.survey.values import MAGNITUDES, ORDINARY

_SUMS_IN_ANY_ORDER = """
    Attention AveragePool CausalConvWithState Conv ConvTranspose DFT DeformConv Det Einsum GRU Gemm
    GlobalAveragePool GroupedMatMul LSTM LinearRegressor MatMul RNN ReduceMean ReduceSum STFT
"""
_CEILINGS = dict.fromkeys(_SUMS_IN_ANY_ORDER.split(), 1e9) | {"ReduceProd": ORDINARY}
"""Whether a partial result overflows depends on the order of the terms, which libraries choose by
the CPU and the sizes. Past these magnitudes, a trial that passes shows nothing."""


def entry(trials):
    """None if no form is left."""
    ordinary = [trial for trial in trials if trial.features]
    differs = _blame([trial for trial in ordinary if not (trial.fault and is_error(trial.fault))])
    differs += _blame(_without(ordinary, differs), least_share=0.55)
    left = [trial for trial in _without(trials, differs) if not trial.fault]
    covered = set().union(*(trial.features for trial in left))
    if not covered:
        return None
    edges = [edge for trial in left for edge in trial.edges]
    empties = [fault for edge, fault in edges if edge == "empty"]
    ceiling = _CEILINGS.get(trials[0].form.op)
    types = {word.rpartition(":")[2] for word in covered} & {"bfloat16", "float32", "float64"}
    limits = dict.fromkeys(types, ceiling) if ceiling else {}
    for edge, fault in edges:
        if fault and edge != "empty":
            key, step = edge
            below = MAGNITUDES[-2 if math.isnan(step) else MAGNITUDES.index(step) - 1]
            limits[key] = min(limits.get(key, below), below)
    result = {
        "covered": " ".join(sorted(covered)),
        "differs": sorted(" ".join(sorted(words)) for words in differs),
        "limits": {key: f"{limit:g}" for key, limit in sorted(limits.items())},
    }
    return {key: value for key, value in result.items() if value} | {
        "empty": bool(empties) and not any(empties)
    }


def _without(trials, differs):
    return [trial for trial in trials if not any(words <= trial.words for words in differs)]


def _blame(trials, least_share=0):
    """A few sets of words, one of which each failure has. Greedy, and biased to the broader set.

    Two words must explain the failures much better than one does: a set that is too narrow lets
    through faulty forms that no trial happened to reach.
    """
    blamed = []
    while failed := [trial for trial in trials if trial.fault]:
        passed = [trial.words for trial in trials if not trial.fault]
        counts = Counter(
            frozenset(words)
            for trial in failed
            for size in (0, 1, 2)
            for words in combinations(sorted(trial.words), size)
        )

        def score(words, counts=counts, passed=passed):
            lost = sum(words <= other for other in passed)
            share = counts[words] / (counts[words] + lost + _doubt(words))
            # A type, version or attribute is a likelier cause than a circumstance.
            return round(share, 3), -len(words), -sum("." in w for w in words), sorted(words)

        best = max(counts, key=score)
        if least_share and (score(best)[0] < least_share or counts[best] < 3):
            break
        blamed.append(best)
        trials = _without(trials, [best])
    return blamed


def _doubt(words):
    """As if that many more trials with the words had passed."""
    incidental = sum("." in word or word == "dynamic" for word in words)
    return (0, 0.5, 3 + 4 * incidental)[len(words)]


def contradictions(listed, trials):
    """The failures that the entry would let through."""
    for trial in trials:
        if not trial.features <= set(listed["covered"].split()) or any(
            trial.words.issuperset(words.split()) for words in listed.get("differs", ())
        ):
            continue
        if trial.fault and not is_error(trial.fault):
            yield f"{trial.form}: {trial.fault}"
        for edge, fault in trial.edges:
            if fault and _admits(listed, edge):
                yield f"{trial.form} at {edge}: {fault}"


def wrong_values(trials):
    """The failures of an engine that has no table. An error hands the launch to ONNX Runtime."""
    for trial in trials:
        for edge, fault in (("ordinary values", trial.fault), *trial.edges):
            if fault and not is_error(fault):
                yield f"{trial.form} at {edge}: {fault}"


def _admits(listed, edge):
    if edge == "empty":
        return listed["empty"]
    limit = listed.get("limits", {}).get(edge[0])
    return limit is None or edge[1] <= float(limit)
