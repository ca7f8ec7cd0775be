"""An `ort` engine's options, and the sessions that follow from them."""

from __future__ import annotations

from functools import cached_property

import onnxruntime

from gepass.backends.ort import CALLER_OPTIONS, DEFAULT_PROVIDER
from gepass.backends.ort.arena import SHARED_ALLOCATORS, SHARING, ensure_arena
from gepass.backends.ort.capture import capture_switch, without_capture
from gepass.backends.ort.cuda_arena import has_cuda_arena
from gepass.backends.ort.libraries import check_libraries
from gepass.backends.ort.precision import Loss, losses
from gepass.backends.ort.providers import CPU, Provider, start_provider
from gepass.backends.ort.session import config_entry, session_options
from gepass.backends.ort.shape_profiles import ShapeProfiles
from gepass.ir import EngineSpec
from gepass.targets.onnx.providers import provider_options, session_entries, without_profiles

_ONE_OF_MANY = {"session.force_spinning_stop": "1"}
"""Threads that spin after a run would slow whichever kernel comes next."""


class Settings:
    def __init__(self, spec: EngineSpec) -> None:
        check_libraries(spec)
        self._spec = spec
        self.provider_name: str = spec.options.get("provider", DEFAULT_PROVIDER)
        self.custom_ops: list[str] = spec.options.get("custom_op_libraries", [])
        self._provider_options = provider_options(spec.options)
        self.shape_profiles = ShapeProfiles(self._provider_options)
        self._config = session_entries(spec.options)
        self._losses = losses(self.provider_name, self._provider_options | self._config)

    @cached_property
    def provider(self) -> Provider:
        library, device = map(self._spec.options.get, ("provider_library", "device"))
        options = without_capture(self.provider_name, without_profiles(self._provider_options))
        return start_provider(self.provider_name, options, library, device)

    def capture_switch(self) -> str | None:
        """What asks for graph capture, if anything does."""
        return capture_switch(self.provider_name, self._provider_options, self._given_entry)

    @cached_property
    def manages_allocators(self) -> bool:
        """False if the user has said whether sessions take the allocators that are registered."""
        return self._given_entry(SHARED_ALLOCATORS) is None

    def _given_entry(self, key: str) -> str | None:
        callers = self._spec.options.get(CALLER_OPTIONS, onnxruntime.SessionOptions)()
        return self._config.get(key, config_entry(callers, key))

    @property
    def answering(self) -> Provider:
        """The CPU's provider answers for one that is absent."""
        return CPU if self.provider.absence else self.provider

    def options(
        self, threads: int, *, optimise: bool = True, alone: bool = False
    ) -> onnxruntime.SessionOptions:
        """A session that is `alone` in its plan keeps ONNX Runtime's defaults."""
        base = self._spec.options.get(CALLER_OPTIONS, onnxruntime.SessionOptions)()
        options = session_options(threads, optimise=optimise, custom_ops=self.custom_ops, base=base)
        entries = self._config
        if not alone:
            defaults = _ONE_OF_MANY
            if self._shares_arenas:
                ensure_arena()
                defaults = SHARING | defaults
            options.enable_cpu_mem_arena = False
            options.enable_mem_pattern = False
            unset = {k: v for k, v in defaults.items() if config_entry(options, k) is None}
            entries = unset | entries
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        return options

    @property
    def _shares_arenas(self) -> bool:
        """A session takes every registered allocator or none, and a plug-in registers its own.

        With that one, WebGPU's sessions give zeros.
        """
        provider = self.answering
        on_host = provider.plug_in_device is None and provider.address is None
        return on_host or has_cuda_arena(provider)

    def loss(self, op: str) -> Loss | None:
        """How the op's float32 work is done in less, if it is."""
        return next((loss for loss in self._losses if loss.ops is None or op in loss.ops), None)
