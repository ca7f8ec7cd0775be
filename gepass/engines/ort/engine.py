"""The `ort` engine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

import onnxruntime
from onnx import defs
from onnxruntime.capi import _pybind_state

from gepass.diagnostics import LaunchError, did_you_mean
from gepass.engines.executable import Bin
from gepass.engines.interface import YES, Engine, OpInfo, Support, no
from gepass.engines.ort import DEFAULT_PROVIDER
from gepass.engines.ort.arena import shrink_arena
from gepass.engines.ort.session import CPU, RefusedError, Session
from gepass.engines.ort.settings import Settings
from gepass.engines.ort.task import OrtTask
from gepass.engines.tasks import Task
from gepass.ir import EngineSpec, Kernel, Node
from gepass.targets.onnx.pieces import weightless_node
from gepass.targets.onnx.source import model_source, signature
from gepass.targets.onnx.traits import full_name, is_control_flow, is_random, operand_types, untyped
from gepass.targets.onnx.types import parse_type

_UNCHECKED = Support(True, checked=False)


class OrtEngine(Engine):
    def __init__(self, spec: EngineSpec, threads: int) -> None:
        super().__init__(spec, threads)
        self._settings = Settings(spec)
        self._answers: dict[Hashable, Support] = {}

    def ops(self) -> Iterable[OpInfo]:
        """Its kernel registry, and the standard ops that it runs by expanding their functions."""
        provider = self._settings.provider if self._settings.installed else DEFAULT_PROVIDER
        dtypes: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
        for kernel in _pybind_state.get_all_opkernel_def():
            if kernel.provider == provider:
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
        key = signature(node)
        answer = self._answers.get(key)
        if answer is None:
            answer = self._answers[key] = self._probe(node)
        return answer

    def _probe(self, node: Node) -> Support:
        if reason := untyped(node):
            return no(reason)
        if not any(node.outputs):
            return YES
        try:
            self._open(node, in_context=False)
        except RefusedError:
            try:
                # Some ops are expanded, or checked, by their operands' ranks and values.
                self._open(node, in_context=True)
            except RefusedError as refusal:
                return no(self._reason(node, refusal))
        return YES if self._settings.installed else _UNCHECKED

    def _open(self, node: Node, *, in_context: bool) -> None:
        options = self._settings.options(1, optimise=False, alone=True)
        providers = self._settings.providers[:1] if self._settings.installed else CPU
        if providers[0][0] != DEFAULT_PROVIDER:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        weightless = weightless_node(node, in_context=in_context)
        Session(weightless, model_source(node.graph).weights, options, providers, widen=False)

    def _reason(self, node: Node, refusal: RefusedError) -> str:
        text = str(refusal)
        if "is not a registered function/op" in text or "No Op registered" in text:
            version = "" if node.domain else f" in operator set {node.version}"
            return f"ONNX Runtime knows no op {full_name(node)}{version}"
        if refusal.unimplemented or "fallback to CPU EP has been explicitly disabled" in text:
            return f"it has no kernel for {node.op} on {operand_types(node)}"
        return f"ONNX Runtime refuses it: {text}"

    def keeps_precision(self, node: Node) -> Support:
        loss = self._settings.loss(node.op)
        return no(loss) if loss and any(t.dtype == "float32" for t in node.tensors) else YES

    def can_fold(self, node: Node) -> bool:
        return not is_random(node)

    def create_session(self) -> None:
        if not self._settings.installed:
            available = onnxruntime.get_available_providers()
            provider = self._settings.provider
            known = onnxruntime.get_all_providers()
            raise LaunchError(
                f"this ONNX Runtime has no {provider}",
                notes=[f"it has {', '.join(available)}"],
                hint=(provider not in known and did_you_mean(provider, known))
                or "install a build that has it, or export the plan with `-o` or `--split`",
            )

    def destroy_session(self) -> None:
        shrink_arena()

    def compile(self, kernel: Kernel, bin: Bin | None) -> Task:
        return OrtTask(kernel, self._settings, self.threads)
