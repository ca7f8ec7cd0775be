"""Runs an execution graph, from any number of threads."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Iterable, Mapping
from concurrent.futures import Future

from gepass.engines import workers
from gepass.engines.executable import Value, shared_output
from gepass.engines.registry import EngineRegistry
from gepass.lowering import ExecutionGraph, steps
from gepass.runtime import forks
from gepass.runtime.blocks import BlockRunner
from gepass.runtime.containers import caller_owned
from gepass.runtime.frame import Frame, Observer, live_bytes
from gepass.runtime.inputs import Inputs
from gepass.runtime.sessions import Sessions
from gepass.runtime.transfers import ResidentInputs
from gepass.runtime.warmup import warm_up
from gepass.support.diagnostics import InputError, did_you_mean
from gepass.targets import target_of

_POLL_SECONDS = 0.002


class Executor:
    def __init__(self, lowered: ExecutionGraph, registry: EngineRegistry) -> None:
        self._lowered = lowered
        self._target = target_of(lowered.root.graph)
        graph = lowered.root.graph
        self._sessions = Sessions(
            registry, [s.engine for s in lowered.root.init if isinstance(s, steps.CreateSession)]
        )
        self._pool = self._sessions.pool
        self._root = BlockRunner(lowered.root, self._sessions)
        self._inputs = Inputs(graph.inputs, self._root.strided)
        self._resident_inputs = ResidentInputs(lowered.root, self._sessions.memory)
        self._output_names = [tensor.name for tensor in graph.outputs]
        self._closed = False
        self._running: set[Frame] = set()
        """The runs and preparations under way, which `close` waits for."""
        self._closing = threading.Lock()
        self._end_threads = weakref.finalize(self, workers.end_idle)
        self._end_threads.atexit = False
        forks.watch(self)

    def run(
        self,
        feeds: Mapping[str, Value],
        observer: Observer | None = None,
        keep: Iterable[str] = (),
    ) -> dict[str, Value]:
        """The outputs by name. They share memory with nothing, and no later run changes them."""
        frame = Frame(self._lowered.slots, self._pool, self._running, observer)
        try:
            self._enter(frame)
            inputs = self._inputs.bind(feeds, frame.resident)
            if keep:
                frame.keep = self._outputs_named(keep)
            if frame.resident:
                self._resident_inputs.fetch(frame, inputs)
            outputs = self._root.run(frame, inputs)
        except BaseException:
            frame.values.clear()  # The traceback keeps the frame.
            frame.resident.clear()
            frame.extended.clear()
            raise
        finally:
            # One call into C, which Ctrl-C cannot come before.
            self._running.discard(frame)
        if self._pool.grown:
            self._pool.trim()
        if not keep:
            return dict(zip(self._output_names, caller_owned(outputs)))  # noqa: B905  Slow with it.
        kept = {t.name: value for t, value in frame.resident.items() if t.name in frame.keep}
        kept |= frame.extended
        results = dict(zip(self._output_names, outputs, strict=True))
        kept |= {name: x for name, x in results.items() if shared_output(x) == name}
        others = [name for name in results if name not in kept]
        return (
            results | kept | dict(zip(others, caller_owned(map(results.get, others)), strict=True))
        )

    @property
    def sessions(self) -> Sessions:
        return self._sessions

    def initialise(self) -> None:
        """Run Init now, which otherwise waits for the first run."""
        frame = Frame(self._lowered.slots, self._pool, self._running)
        try:
            self._enter(frame)
            self._root.initialise(frame)
        finally:
            frame.values.clear()
            self._running.discard(frame)

    def prepare(self) -> Future[None]:
        """Start compiling in the background. A run that needs a kernel meanwhile waits for it."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        frame = Frame(0, self._pool, self._running)

        def wanted() -> bool:
            return not self._closed and threading.main_thread().is_alive()

        def work() -> None:
            try:
                try:
                    warm_up(self._lowered.root, self._sessions, wanted)
                finally:
                    self._running.discard(frame)  # First, since a callback may close the plan.
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        try:
            self._enter(frame)
            forks.start_preparing(work)
        except BaseException:
            self._running.discard(frame)
            raise
        return done

    def stats(self) -> dict[str, int]:
        selectors = self._sessions.selectors
        compiles = sum(selector.compiles for selector in selectors)
        return {
            "compiles": compiles,
            "bin_hits": max(sum(selector.selections for selector in selectors) - compiles, 0),
            "bin_misses": compiles + sum(selector.failed_compiles for selector in selectors),
            "live_bytes": live_bytes(self._running),
            "peak_bytes": self._pool.peak_bytes,
            "copied_bytes": self._sessions.copied_bytes,
        }

    def close(self) -> None:
        """Wait for the runs under way, and run DeInit."""
        with self._closing:
            self._closed = True
            while self._running:  # To be woken, it would need every run to end by taking a lock.
                time.sleep(_POLL_SECONDS)
            failures = self._root.deinitialise(Frame(self._lowered.slots, self._pool, set()))
            self._pool.release()
            self._end_threads()
        if failures:
            raise failures[0]

    def after_fork(self) -> None:
        self._running.clear()
        self._closing = threading.Lock()
        self._sessions.after_fork()

    def _outputs_named(self, keep: Iterable[str]) -> set[str]:
        names = {keep} if isinstance(keep, str) else set(keep)
        for name in map(str, names.difference(self._output_names)):
            hint = did_you_mean(name, self._output_names)
            raise InputError(f'`keep` names "{name}", which is no output of the model', hint=hint)
        return names

    def _enter(self, frame: Frame) -> None:
        # In this order, either `close` sees the run or the run sees that the plan is closed.
        self._running.add(frame)
        if self._closed:
            raise InputError("the plan is closed")
        self._target.require_executable()
