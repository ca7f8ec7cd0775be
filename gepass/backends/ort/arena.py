"""One memory arena for all the sessions of cut models.

An arena each would add up their peaks. With none, every large value is mapped and faulted in again
on every run. It becomes the process's shared CPU allocator, so only a cut model registers it.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import onnx.parser
import onnxruntime
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

from gepass.backends.ort.session import SHRINK_OWN_ARENA, SHRINKAGE, session_options

SHARED_ALLOCATORS = "session.use_env_allocators"
SHARING = {
    SHARED_ALLOCATORS: "1",
    "session.use_device_allocator_for_initializers": "1",  # Weights would pin its regions.
}
_lock = threading.Lock()


def ensure_arena() -> None:
    with _lock:
        _idle_session()


def shrink_arena() -> None:
    """Gives back what no value uses. ONNX Runtime does that only at the end of a run."""
    if not _idle_session.cache_info().currsize:
        return
    options = onnxruntime.RunOptions()
    options.add_run_config_entry(SHRINKAGE, "cpu:0")
    _idle_session().run(None, {}, options)


@contextmanager
def shrinking_arenas() -> Iterator[None]:
    """For a run after which no arena is to keep unused memory, whether shared or a session's."""
    before = SHRINK_OWN_ARENA.set(True)
    try:
        yield
    finally:
        SHRINK_OWN_ARENA.reset(before)
        shrink_arena()


@cache
def _idle_session() -> InferenceSession:
    """Registers the arena, once: a session that is being made reads the registry unlocked."""
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
    options = session_options(1)
    for key, value in SHARING.items():
        options.add_session_config_entry(key, value)
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        idle () => (float y) { y = Constant<value_float = 0.0>() }""")
    return InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
