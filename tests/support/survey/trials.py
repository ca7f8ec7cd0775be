"""One form on an engine and on stock ONNX Runtime, in a process that may crash."""

import multiprocessing
import resource
import signal
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np
import onnxruntime

from gepass.backends.openvino.coverage import is_placeholder, limit_key
from gepass.backends.openvino.forms import circumstances, features
from gepass.backends.ort.stock import StockSession
from gepass.support.diagnostics import GepassError
from gepass.targets.onnx.reader import read_onnx
from gepass.targets.onnx.traits import is_random
from gepass.targets.onnx.types import numpy_dtype
from tests.support.survey import variations
from tests.support.survey.subjects import SUBJECTS
from tests.support.survey.values import (
    MAGNITUDES,
    ORDINARY,
    at_the_edge,
    data_positions,
    magnitude,
    ordinary,
)

_TOLERANCES = {"float64": 1e-5, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
_SECONDS = 3
"""Of processor time, for one form."""
_MEMORY = 12 << 30


class Trial(NamedTuple):
    form: object
    features: set
    words: set
    """Features and circumstances."""
    fault: str | None
    """How it differed on ordinary values."""
    edges: list
    """`(edge, fault)`. An edge is `"empty"`, or a key of the table's limits and a magnitude."""


class Runner:
    """Either runtime may crash or hang on such input, so the trials run in a child process."""

    def __init__(self, subject):
        self._subject = subject
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__])
        self._step = self._context.RawArray("i", 2)
        self._pool = None

    def trial(self, form):
        """None if the form is invalid, or the engine cannot take it at all."""
        crashes = {}
        while len(crashes) < 8:
            self._pool = self._pool or ProcessPoolExecutor(1, self._context, _start, [self._step])
            try:
                return self._pool.submit(_trial, self._subject, form, crashes).result()
            except BrokenProcessPool:
                self.close()
                crashes[self._step[0]] = "ours" if self._step[1] else "stock"
        return None

    def close(self):
        if self._pool:
            self._pool.shutdown()
            self._pool = None


_step = None
"""In the child: which comparison is under way, and whether the engine is the side that runs."""


def _start(step):
    global _step
    _step = step
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))


@cache
def _subject(name):
    return SUBJECTS[name]()


def _trial(subject, form, crashes):
    subject = _subject(subject)
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    try:
        return _Comparison(subject, form, crashes).trial()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


_UNCOMPARED = "uncompared"


def is_error(fault):
    """Unlike a wrong value, an error is noticed at launch, and the fallback takes over."""
    return fault.startswith("it fails")


class _Comparison:
    def __init__(self, subject, form, crashes):
        self._subject, self._crashes, self._count = subject, crashes, 0
        self._random = np.random.default_rng(zlib.crc32(str(form).encode()))
        self._given = form
        data = {at: form.operands[at].value for at in data_positions(form)}
        tame = {at: ordinary(value, self._random, "own") for at, value in data.items()}
        self._form = (
            form.with_values(tame) if any(tame[at] is not data[at] for at in data) else form
        )
        self._fed = {f"x{at}": tame[at] for at in data if not form.operands[at].constant}
        self._stock = self._twin = self._ours = None

    def trial(self):
        _step[:] = 0, 0
        if 0 in self._crashes:
            return None
        try:
            self._graph = read_onnx(self._form.model())
        except (GepassError, ValueError, TypeError):
            return None
        [self._node] = self._graph.nodes
        self._open_stock()
        if not (self._stock or self._form.standard) or not self._subject.can_try(self._node):
            return None
        edges, faults = [], []
        if self._has_empty_operand():
            edges.append(("empty", self._compare({}, self._form.standard)))
        else:
            faults.append(self._compare({}, self._form.standard))
            for kind in ("random", "ties") if faults != [_UNCOMPARED] and self._fed else ():
                feeds = {n: ordinary(v, self._random, kind) for n, v in self._fed.items()}
                faults.append(self._compare(feeds))
        fault = min(set(faults) - {None, _UNCOMPARED}, key=lambda f: (is_error(f), f), default=None)
        if None in faults and not fault and not self._twin:
            edges += self._edges()
        edges = [edge for edge in edges if edge[1] != _UNCOMPARED]
        needed = features(self._node) if fault or None in faults else set()
        words = features(self._node) | circumstances(self._node)
        return Trial(self._given, needed, words, fault, edges) if needed or edges else None

    def _has_empty_operand(self):
        return any(
            t and t.elements == 0 and not is_placeholder(t) for t in self._node.inputs
        ) or any(getattr(value, "size", 1) == 0 for value in self._form.feeds().values())

    def _open_stock(self):
        """Where it has no kernel, it runs the node in a wider type or another operator set."""
        form = self._form
        others = [
            other
            for other in (variations.versions(form) if form.schema else ())
            if other.attributes == form.attributes
            and [*map(bool, other.operands)] == [*map(bool, form.operands)]
        ]
        others.sort(key=lambda other: abs(other.version - form.version))
        for twin in (form, *others[:2]):
            for candidate in (twin, *variations.widened(twin)):
                try:
                    graph = self._graph if candidate is form else read_onnx(candidate.model())
                    self._stock = StockSession(graph, 1)
                except GepassError as error:
                    if not any(
                        lack in str(error) for lack in ("implementation", "pset", "Type Error")
                    ):
                        return
                else:
                    self._twin = None if candidate is form else candidate
                    return

    def _edges(self):
        given, tensors = self._given.feeds(), {t.name: t for t in self._graph.inputs}
        for name, value in list(self._fed.items())[:5]:
            key = limit_key(self._node, tensors[name])
            if magnitude(given[name]) != ORDINARY and self._decides(magnitude(given[name])):
                yield (key, magnitude(given[name])), self._compare({name: given[name]})
            for step in MAGNITUDES[1:] if self._form.op != "Range" else ():
                edge = at_the_edge(value, self._random, step)
                if edge is not None and self._decides(step):
                    fault = self._compare({name: edge})
                    yield (key, step), fault
                    if fault not in (None, _UNCOMPARED):
                        break
        arrays = {n: v for n, v in given.items() if isinstance(v, np.ndarray) and v.ndim}
        # ONNX Runtime hangs on empty weights, and ends the process on an empty recurrence.
        tried = {"RNN": 0, "GRU": 0, "LSTM": 0}.get(
            self._form.op, 1 if "Conv" in self._form.op else 3
        )
        for name, value in list(arrays.items())[: tried * self._form.dynamic]:
            for axis in {0, value.ndim - 1, min(1, value.ndim - 1)}:
                alone = {name: value.take([], axis)}
                alike = {n: v.take([], axis) for n, v in arrays.items() if v.shape == value.shape}
                every = {n: variations.resized(v, value.shape[axis], 0) for n, v in arrays.items()}
                together = len(arrays) > 1 and tried > 1
                for feeds in (alone, alike, every) if together else [alone]:
                    yield "empty", self._compare(feeds)

    def _decides(self, step):
        return not self._subject.left_to_chance(self._form.op, step)

    def _compare(self, changed, standard=None):
        """The fault, None, or `_UNCOMPARED`."""
        self._count += 1
        if crashed := self._crashes.get(self._count):
            return "it crashes or hangs" if crashed == "ours" else _UNCOMPARED
        feeds = self._form.feeds() | changed
        _step[:] = self._count, 0
        expected = self._expected(feeds) if self._stock else standard
        if expected is None:
            return _UNCOMPARED
        _step[1] = 1
        try:
            self._ours = self._ours or self._subject.compile(self._node)
            return self._subject.judge(self._node, self._ours(feeds), expected, _difference)
        except Exception as error:
            return f"it fails: {' '.join(str(error.__cause__ or error).split())[:200]}"

    def _expected(self, feeds):
        if self._twin:
            wide = self._twin.feeds()
            feeds = {
                name: value.astype(wide[name].dtype) if isinstance(value, np.ndarray) else value
                for name, value in feeds.items()
            }
        try:
            results = list(self._stock.run(feeds).values())
        except GepassError:
            return None
        if not self._twin:
            return results
        return list(map(_narrowed, results, self._graph.outputs))


def _narrowed(value, tensor):
    if isinstance(value, list):
        return [_narrowed(item, tensor) for item in value]
    is_typed = tensor.dtype and isinstance(value, np.ndarray)
    return value.astype(numpy_dtype(tensor.dtype)) if is_typed else value


def _difference(node, ours, expected):
    if isinstance(expected, dict) and isinstance(ours, dict) and ours.keys() == expected.keys():
        return _difference(node, np.float32([*ours.values()]), np.float32([*expected.values()]))
    if isinstance(expected, list | tuple) and isinstance(ours, list | tuple):
        if len(ours) != len(expected):
            return f"{len(ours)} items, not {len(expected)}"
        faults = (_difference(node, *pair) for pair in zip(ours, expected, strict=True))
        return next(filter(None, faults), None)
    if not (isinstance(ours, np.ndarray) and isinstance(expected, np.ndarray)):
        return None if ours is expected else f"a {type(ours)}, not a {type(expected)}"
    if (ours.dtype, ours.shape) != (expected.dtype, expected.shape):
        return f"{ours.dtype}{list(ours.shape)}, not {expected.dtype}{list(expected.shape)}"
    if is_random(node) and "seed" not in node.attrs:
        return None
    if "float" in ours.dtype.name:
        narrowest = max(_TOLERANCES.get(t.dtype, 0) for t in node.tensors)
        tolerance = narrowest if ours.dtype.name in _TOLERANCES else 0
        ours, expected = ours.astype(float), expected.astype(float)
        # Sums cancel, so an error is held against the largest result as well.
        scale = np.max(abs(expected), where=np.isfinite(expected), initial=1)
        wrong = ~np.isclose(ours, expected, tolerance, tolerance * scale / 4, equal_nan=True)
    else:
        wrong = ours != expected
    if not np.any(wrong):
        return None
    first = f"{ours[wrong][:3].tolist()}, not {expected[wrong][:3].tolist()}"
    return f"{first} ({np.sum(wrong)} of {ours.size})"
