"""The `ort` engine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from onnx import defs

from gepass.backends.ort import DEFAULT_PROVIDER, PREFERRED, ort_provider, stands_in
from gepass.backends.ort.arena import shrink_arena
from gepass.backends.ort.cuda_arena import release_arena
from gepass.backends.ort.device import OrtDevice
from gepass.backends.ort.guard import guard_of
from gepass.backends.ort.placement import handed_back
from gepass.backends.ort.probing import LEFT_TO_THE_CPU, contexts_of, question, require_taken
from gepass.backends.ort.profiling import ort_stages
from gepass.backends.ort.providers import registered_kernels
from gepass.backends.ort.session import RefusedError, Session
from gepass.backends.ort.settings import Settings
from gepass.backends.ort.task import OrtTask
from gepass.engines.executable import Bin, Value
from gepass.engines.interface import YES, AcceptedLoss, Engine, OpInfo, Stages, Support, no
from gepass.engines.tasks import Task
from gepass.ir import EngineSpec, Kernel, Node
from gepass.ir.plan import HOST_MEMORY
from gepass.ir.reasons import Reason, Refused
from gepass.support.diagnostics import Diagnostic, LaunchError
from gepass.targets.onnx.pieces import weightless_node
from gepass.targets.onnx.source import model_source, signature
from gepass.targets.onnx.traits import full_name, is_control_flow, is_random, operand_types, untyped
from gepass.targets.onnx.types import parse_type

_UNCHECKED = Support(True, checked=False)


class OrtEngine(Engine):
    def __init__(self, spec: EngineSpec, threads: int) -> None:
        super().__init__(spec, threads)
        self.widens_float16 = ort_provider(spec) == DEFAULT_PROVIDER and not stands_in(spec)
        self._settings = Settings(spec)
        self._answers: dict[Hashable, Support] = {}
        self._device: OrtDevice | None = None

    def ops(self) -> Iterable[OpInfo]:
        """Its kernel registry, and the standard ops that it runs by expanding their functions."""
        if self._settings.answering.plug_in_device is not None:
            return []  # A plug-in publishes no list.
        dtypes: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
        for kernel in registered_kernels(self._settings.answering.name):
            names = (name for types in kernel.type_constraints.values() for name in types)
            dtypes[kernel.domain, kernel.op_name] |= {parse_type(n).dtype for n in names}
        for schema in defs.get_all_schemas():
            if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
                dtypes.setdefault((schema.domain, schema.name), set())
        return [
            OpInfo(op, tuple(sorted(filter(None, types))), domain=domain)
            for (domain, op), types in sorted(dtypes.items())
        ]

    def supports(self, node: Node) -> Support:
        """The registry omits ops that do run, so the answer comes from building a session."""
        if is_control_flow(node):
            return YES
        if self._settings.answering.name == DEFAULT_PROVIDER:
            key = signature(node)
            answer = self._answers.get(key)
            if answer is None:
                answer = self._answers[key] = self._probe([node])
            return answer
        answer = self._takes([node])
        return YES if answer or any(map(self._takes, contexts_of(node))) else answer

    def _takes(self, nodes: Sequence[Node]) -> Support:
        key = question(nodes)
        if key not in self._answers:
            self._answers[key] = self._probe(nodes)
        return self._answers[key]

    def _probe(self, nodes: Sequence[Node]) -> Support:
        node = nodes[-1]
        if reason := next(filter(None, map(untyped, nodes)), None):
            return no(reason)
        if not any(node.outputs):
            return YES
        try:
            if self._settings.answering.name == DEFAULT_PROVIDER:
                self._require_cpu_kernel(node)
            else:
                guard_of(self._settings.provider_name).call(require_taken, nodes, self._settings)
        except RefusedError as refusal:
            return self._refusal(node, refusal)
        if node.domain:
            model_source(node.graph).custom_op_libraries.update(self._settings.custom_ops)
        return _UNCHECKED if self._settings.provider.absence else YES

    def _require_cpu_kernel(self, node: Node) -> None:
        def attempt(in_context: bool) -> None:
            options = self._settings.options(1, optimise=False, alone=True)
            weightless = weightless_node(node, in_context=in_context)
            weights = model_source(node.graph).weights
            Session(weightless, weights, options, self._settings.answering, widen=False)

        try:
            attempt(in_context=False)
        except RefusedError:
            # Some ops are expanded, or checked, by their operands' ranks and values.
            attempt(in_context=True)

    def _refusal(self, node: Node, refusal: RefusedError) -> Support:
        text = str(refusal)
        if refusal.unknown_op:
            version = "" if node.domain else f" in operator set {node.version}"
            return no(f"ONNX Runtime knows no op {full_name(node)}{version}", Refused.UNKNOWN_OP)
        if refusal.unimplemented or LEFT_TO_THE_CPU in text:
            # The refusal is the same whether the op or only this type lacks a kernel.
            kind = Refused.TYPE if (node.domain, node.op) in self._listed else Refused.OP
            return no(f"it has no kernel for {node.op} on {operand_types(node)}", kind)
        return no(f"ONNX Runtime refuses it: {text}")

    @cached_property
    def _listed(self) -> set[tuple[str, str]]:
        return {(info.domain, info.op) for info in self.ops()}

    def keeps_precision(self, node: Node) -> Support:
        loss = self._settings.loss(node.op)
        if loss is None or all(tensor.dtype != "float32" for tensor in node.tensors):
            return YES
        accepted = loss.by_default or self.spec.options.get(PREFERRED)
        reason = Reason(loss.reason, Refused.PRECISION)
        return AcceptedLoss(False, reason) if accepted else no(reason)

    def can_fold(self, node: Node) -> bool:
        return not is_random(node)

    def plan_diagnostics(self, kernels: Sequence[Kernel]) -> Iterator[Diagnostic]:
        provider, name = self._settings.provider, self.spec.name
        if self._settings.shape_profiles.malformed:
            hint = "give min, opt and max, each with the same inputs, as in `image:1x3x224`"
            yield Diagnostic(
                "warning", f"the shape profiles of {name} are ignored", hint=hint, code="provider"
            )
        if provider.absence:
            [cause] = provider.absence.diagnostics
            message = f"{name} cannot execute here, so the CPU answered for it: {cause.message}"
            yield Diagnostic("note", message, code="provider")
        elif provider.name != DEFAULT_PROVIDER:
            yield from handed_back(kernels, self._settings)
            if provider.address and self.spec.memory == HOST_MEMORY:
                message = f"each kernel of {name} copies its values to its device and back"
                yield Diagnostic(
                    "note", message, hint=f'give the engine `memory = "{name}"`', code="provider"
                )

    def stock_options(self) -> Mapping[str, Any]:
        return self.spec.options

    def time_stages(
        self, kernel: Kernel, feeds: Sequence[Value], runs: int, folded: Collection[Node]
    ) -> Stages:
        try:
            return ort_stages(kernel, feeds, self.threads, runs, folded) if kernel.outputs else []
        except RefusedError:  # A provider that compiles its nodes cannot save the graph it runs.
            return []

    def create_session(self) -> None:
        if switch := self._settings.capture_switch():
            raise LaunchError(
                f"gepass cannot use graph capture (`{switch}`): a replay would "
                "read the first run's buffers, and repeat its values",
                hint="turn it off, or export the plan with `-o` and bind the buffers yourself",
                code="cannot-honour",
            )
        if absence := self._settings.provider.absence:
            raise LaunchError(absence.diagnostics)

    def memory_device(self) -> OrtDevice | None:
        """In the host's memory, its sessions make their own copies."""
        provider = self._settings.provider
        if provider.address is not None and self.spec.memory != HOST_MEMORY:
            self._device = OrtDevice(provider.address, guard_of(provider.name))
        return self._device

    def destroy_session(self) -> None:
        shrink_arena()
        release_arena(self._settings)
        guard_of(self._settings.provider_name).collect()

    def compile(self, kernel: Kernel, bin: Bin | None) -> Task:
        return OrtTask(kernel, self._settings, self.threads, self._device, self._count)

    def _count(self, size: int) -> None:
        self.copied_bytes += size
