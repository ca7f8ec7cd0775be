"""One CUDA arena for all the kernels of an engine, so that `gpu_mem_limit` bounds their sum.

A session takes the allocator that is registered for its device when it is made, and holds it. So
the arena lives as long as the engine's sessions and values, once another has taken its place.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import onnxruntime

from gepass.backends.ort.providers import Provider
from gepass.backends.ort.session import RefusedError

_CUDA = "CUDAExecutionProvider"
_STRATEGIES = {"kNextPowerOfTwo": 0, "kSameAsRequested": 1}
_lock = threading.RLock()
_owners: dict[int, object] = {}
"""Whose arena is registered, by device."""


def has_cuda_arena(provider: Provider) -> bool:
    return provider.name == _CUDA and provider.plug_in_device is None


@contextmanager
def shared_arena(provider: Provider, owner: object) -> Iterator[None]:
    """Sessions that are made meanwhile get the owner's arena."""
    if not has_cuda_arena(provider):
        yield
        return
    device = int(provider.options.get("device_id", 0))
    with _lock:
        if _owners.get(device) is not owner:
            try:
                _register(device, provider.options)
                _owners[device] = owner
            except RefusedError:
                # An arena each gives the same values, but keeps no limit on a device's memory.
                if provider.address and "gpu_mem_limit" in provider.options:
                    raise
        yield


def release_arena(owner: object) -> None:
    """Python cannot unregister an allocator, so an empty arena takes its place."""
    with _lock:
        for device in [device for device, held in _owners.items() if held is owner]:
            del _owners[device]
            with suppress(RefusedError):
                _register(device, {})


def _register(device: int, options: Mapping[str, str]) -> None:
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    try:
        config = {
            "max_mem": int(options.get("gpu_mem_limit", 0)),  # 0 is no limit.
            "arena_extend_strategy": _STRATEGIES.get(options.get("arena_extend_strategy", ""), 0),
        }
        memory = onnxruntime.OrtMemoryInfo("Cuda", arena, device, onnxruntime.OrtMemType.DEFAULT)
        onnxruntime.create_and_register_allocator_v2(
            _CUDA, memory, dict(options), onnxruntime.OrtArenaCfg(config)
        )
    except Exception as error:  # Its errors share no base class.
        raise RefusedError(error) from None
