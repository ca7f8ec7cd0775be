"""A kernel as one ONNX Runtime session."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from onnxruntime import RunOptions

from gepass.backends.ort import DEFAULT_PROVIDER, stands_in
from gepass.backends.ort.cuda_arena import shared_arena
from gepass.backends.ort.device import DeviceSession, OrtDevice
from gepass.backends.ort.float16 import round_as_a_device
from gepass.backends.ort.providers import Provider
from gepass.backends.ort.session import RefusedError, Session
from gepass.backends.ort.settings import Settings
from gepass.backends.ort.shape_profiles import UNNAMED_INPUT
from gepass.engines.executable import Value
from gepass.engines.tasks import Task
from gepass.ir import Kernel, Node
from gepass.support.diagnostics import LaunchError
from gepass.targets.onnx.pieces import weightless_kernel
from gepass.targets.onnx.providers import EXACT_SUMS
from gepass.targets.onnx.signed_pairs import declare_unsigned, divided_pairs, flipped
from gepass.targets.onnx.source import model_source, node_source

_WORTH_THREADS = 4096
"""Elements. A kernel known to stay below this in every tensor gets no pool of threads."""


class OrtTask(Task):
    def __init__(
        self,
        kernel: Kernel,
        settings: Settings,
        threads: int,
        device: OrtDevice | None,
        count: Callable[[int], None],
    ) -> None:
        """Outputs stay on `device`. `count` is told the bytes that its own runs transfer."""
        self._device, self._count = device, count
        self._kernel = kernel
        self._settings = settings
        self._threads = 1 if _is_tiny(kernel) else threads
        self._names = [tensor.name for tensor in kernel.feeds]
        on_cpu = settings.provider.name == DEFAULT_PROVIDER
        self._unsigned = divided_pairs(kernel) if on_cpu else set()
        try:
            self._session = self._open(optimise=True) if kernel.outputs else None
        except RefusedError as refusal:
            raise failure(kernel, refusal, "compile") from None

    def _open(self, *, optimise: bool) -> Session | DeviceSession:
        provider = self._settings.provider
        if provider.name == DEFAULT_PROVIDER:
            return self._load(optimise)
        return DeviceSession(lambda: self._load(optimise), provider, self._device, self._count)

    def _load(self, optimise: bool) -> Session:
        alone = _is_whole_model(self._kernel)
        settings = self._settings

        def attempt(shapes: bool, provider: Provider = settings.provider) -> Session:
            model = weightless_kernel(self._kernel, shapes=shapes)
            if self._unsigned:
                declare_unsigned(model, self._unsigned)
            if stands_in(self._kernel.engine):
                round_as_a_device(model, [*self._kernel.members, *self._kernel.nodes])
            options = settings.options(self._threads, optimise=optimise, alone=alone)
            if model_source(self._kernel.graph).is_converted:
                options.add_session_config_entry(EXACT_SUMS, "1")
            shares = not alone and settings.manages_allocators
            with shared_arena(provider, settings) if shares else nullcontext():
                return Session(model, model_source(self._kernel.graph).weights, options, provider)

        if profiles := settings.shape_profiles.options_for(self._kernel):
            try:
                return attempt(shapes=True, provider=settings.provider.with_options(profiles))
            except RefusedError as refusal:
                if UNNAMED_INPUT not in str(refusal):
                    raise
        try:
            return attempt(shapes=True)
        except RefusedError:
            # Knowing more than it does of the uncut model, it may fault a branch that never runs.
            return attempt(shapes=False)

    def launch(self, feeds: Sequence[Value], options: RunOptions | None = None) -> Sequence[Value]:
        if self._session is None:
            return ()
        if self._unsigned:
            feeds = flipped(self._unsigned, self._kernel.feeds, feeds)
        try:
            made = self._session.run(dict(zip(self._names, feeds)), options)  # noqa: B905  Slow with it.
        except RefusedError as refusal:
            stopped = options is not None and options.terminate
            cause = refusal if stopped else self._traced(refusal, feeds)
            raise failure(self._kernel, cause, "run") from None
        return flipped(self._unsigned, self._kernel.outputs, made) if self._unsigned else made

    def launch_stoppably(
        self, feeds: Sequence[Value], on_stop: Callable[[Callable[[], None]], None]
    ) -> Sequence[Value]:
        options = RunOptions()
        on_stop(lambda: setattr(options, "terminate", True))
        return self.launch(feeds, options)

    def _traced(self, refusal: RefusedError, feeds: Sequence[Value]) -> RefusedError:
        """If the node at fault is one that its optimiser made, runs the model's own nodes."""
        if culprit(self._kernel.nodes, refusal) is None:
            try:
                self._open(optimise=False).run(dict(zip(self._names, feeds, strict=True)))
            except RefusedError as plain:
                return plain
        return refusal

    def unload(self) -> None:
        del self._session


def culprit(nodes: Sequence[Node], refusal: RefusedError) -> Node | None:
    by_name = {node.name: node for node in nodes}
    named = [by_name[name] for name in refusal.nodes if name in by_name]
    return named[-1] if named else nodes[0] if len(nodes) == 1 else None


def failure(kernel: Kernel, refusal: RefusedError, verb: str) -> LaunchError:
    node = culprit(kernel.nodes, refusal)
    subject = f'node "{node.name}" ({node.op})' if node else f"kernel {kernel.name}"
    return LaunchError(f"{subject} failed to {verb} on {kernel.engine.name}: {refusal}")


def _is_whole_model(kernel: Kernel) -> bool:
    return (
        kernel.graph.owner is None
        and all(tensor.is_input for tensor in kernel.feeds)
        and set(kernel.outputs) == set(kernel.graph.outputs)
    )


def _is_tiny(kernel: Kernel) -> bool:
    sizes = (tensor.elements for node in kernel.nodes for tensor in node.tensors)
    opaque = (node.domain or node_source(node).operation.function for node in kernel.nodes)
    return all(size is not None and size < _WORTH_THREADS for size in sizes) and not any(opaque)
