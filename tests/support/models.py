"""Public models to test on, and inputs that make sense for them."""

from pathlib import Path

import numpy as np
import onnx

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantised": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
_LIGHT_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_CNNS = sorted(path.stem.removeprefix("light_") for path in _LIGHT_FOLDER.glob("*.onnx"))
REAL_MODELS = [*DOWNLOADS, *LIGHT_CNNS]


def real_model(name):
    """The model's path. A test that asks for one of `DOWNLOADS` carries the `models` marker."""
    if name not in DOWNLOADS:
        return _LIGHT_FOLDER / f"light_{name}.onnx"
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(*DOWNLOADS[name])
    return Path(cached if isinstance(cached, str) else hf_hub_download(*DOWNLOADS[name]))


def real_inputs(name, length=32, batch=1, seed=0):
    """`length` counts tokens or phonemes. Only MiniLM takes a `batch`."""
    random = np.random.default_rng(seed)
    if name.startswith("minilm"):
        ids = random.integers(1000, 20_000, (batch, length))
        mask = np.ones_like(ids)
        mask[1:, length - length // 4 :] = 0
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    if name == "piper":
        return {
            "input": random.integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),  # No noise, so that runs agree.
        }
    if name == "kokoro":
        return {
            "input_ids": random.integers(1, 150, (1, length)),
            "style": random.normal(0, 0.1, (1, 256)).astype(np.float32),
            "speed": np.ones(1, np.float32),
        }
    graph = onnx.load(real_model(name)).graph
    weights = {weight.name for weight in graph.initializer}
    return {
        value.name: random.random([d.dim_value for d in value.type.tensor_type.shape.dim], "f")
        for value in graph.input
        if value.name not in weights
    }
