"""Public models to test on, and inputs that make sense for them."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import platformdirs

from tests.support import model_forms

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantised": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
_LIGHT_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_CNNS = sorted(path.stem.removeprefix("light_") for path in _LIGHT_FOLDER.glob("*.onnx"))
REAL_MODELS = [*DOWNLOADS, *LIGHT_CNNS]

EXPORTS = ["smollm2", "vit", "dinov2", "distilbert", "distilgpt2"]
"""Made by `export_models.py`; the last two by torch's older exporter."""
BRING_UP_EXPORTS = ["whisper_encoder", "detr"]
GENAI_BUILDS = {"smollm2_int4": "int4", "smollm2_genai": "fp32"}
"""Made by onnxruntime-genai's builder, at these precisions. Its configuration lies beside each."""
MINILM_FORMS = {
    "minilm_qdq": lambda source, file: model_forms.static_int8(
        source, file, (real_inputs("minilm", seed=seed) for seed in range(8))
    ),
    "minilm_fused": model_forms.fused,
    "minilm_float16": model_forms.float16,
    "minilm_w4": partial(model_forms.quantised_weights, bits=4),
    "minilm_w8": partial(model_forms.quantised_weights, bits=8),
}
_DECODER_CACHES = dict.fromkeys(["smollm2", *GENAI_BUILDS], (30, 3, 64)) | {
    "distilgpt2": (6, 12, 64)
}
"""Layers, heads, and the width of a head."""
_TORCH_PACKAGES = [
    "torch==2.13.0",
    "transformers==5.27.1",
    "onnxscript==0.7.2",
    "onnxruntime-genai==0.18.0",
]
_CACHE = platformdirs.user_cache_path("gepass-tests")


def real_model(name):
    """The model's path. A test that asks for any but a light CNN carries the `models` marker."""
    if name in (*EXPORTS, *BRING_UP_EXPORTS):
        return _made_once(name, _export)
    if name in GENAI_BUILDS:
        return _made_once(name, _build_with_genai)
    if name in MINILM_FORMS:
        return _made_once(name, lambda _, file: MINILM_FORMS[name](real_model("minilm"), file))
    if name not in DOWNLOADS:
        return _LIGHT_FOLDER / f"light_{name}.onnx"
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(*DOWNLOADS[name])
    return Path(cached if isinstance(cached, str) else hf_hub_download(*DOWNLOADS[name]))


def _lock(name):
    """Tests in several processes may ask for the same thing at once."""
    from filelock import FileLock

    _CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(_CACHE / f"{name}.lock")


def _made_once(name, make):
    folder = _CACHE / name
    with _lock(name):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
                draft = Path(scratch, name)
                draft.mkdir()
                make(name, draft / "model.onnx")
                draft.rename(folder)
    return folder / "model.onnx"


def _export(name, file):
    script = Path(__file__).with_name("export_models.py")
    subprocess.run([_torch_python(), "-P", script, name, file], check=True)


def _build_with_genai(name, file):
    builder = [_torch_python(), "-P", "-m", "onnxruntime_genai.models.builder"]
    source = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-c", _CACHE / "genai_downloads"]
    target = ["-o", file.parent, "-p", GENAI_BUILDS[name], "-e", "cpu"]
    subprocess.run([*builder, *source, *target, "--extra_options", "hf_token=false"], check=True)


def _torch_python():
    """`GEPASS_TORCH_PYTHON` may name an interpreter that has the packages already."""
    if given := os.environ.get("GEPASS_TORCH_PYTHON"):
        return given
    python = _CACHE / "torch" / "bin" / "python"
    with _lock("torch"):
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", _CACHE / "torch"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_TORCH_PACKAGES], check=True)
    return python


def english(count, length=128):
    """Inputs of MiniLM: passages of this project's manual, each of `length` tokens."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(DOWNLOADS["minilm"][0], "tokenizer.json"))
    tokenizer.padding = None
    tokenizer = tokenizer.compile()
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    lines = (line for page in pages for line in page.read_text("utf-8").splitlines())
    words = [word for line in lines if line[:1].isalpha() and " " in line for word in line.split()]
    for start in np.linspace(0, len(words) - length, count, dtype=int):
        *tokens, separator = tokenizer.encode(" ".join(words[start : start + length])).ids
        ids = np.array([[*tokens[: length - 1], separator]])
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


_LOG_MEL = """
import sys, numpy as np, transformers
sound = np.load(sys.argv[1])["sound"]
features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=16_000, return_tensors="np")
np.savez(sys.argv[1], input_features=features.input_features)
"""


def save_speech(file, seed):
    """An input of whisper's encoder: Piper's voice, saying random phonemes."""
    from tests.support.stock import stock_session

    [sound] = stock_session(real_model("piper")).run(None, real_inputs("piper", 400, seed=seed))
    times = np.arange(0, sound.size, 22_050 / 16_000)
    np.savez(file, sound=np.interp(times, np.arange(sound.size), sound.ravel()))
    subprocess.run([_torch_python(), "-P", "-c", _LOG_MEL, file], check=True)
    return file


def real_inputs(name, length=32, batch=1, seed=0, past=0):
    """`length` counts tokens or phonemes. Text encoders, decoders and DINOv2 take a `batch`.

    A decoder gets a prompt, or with `length=1, past=15` the token after fifteen.
    """
    random = np.random.default_rng(seed)
    if name in _DECODER_CACHES:
        layers, heads, width = _DECODER_CACHES[name]
        tokens = {
            "input_ids": random.integers(1000, 20_000, (batch, length)),
            "attention_mask": np.ones((batch, past + length), np.int64),
        }
        if name not in GENAI_BUILDS:  # Their attention works the positions out from the mask.
            tokens["position_ids"] = np.tile(np.arange(past, past + length), (batch, 1))
        return tokens | {
            f"past_key_values.{layer}.{part}": random.standard_normal(
                (batch, heads, past, width), np.float32
            )
            for layer in range(layers)
            for part in ("key", "value")
        }
    if name in ("vit", "dinov2"):
        return {"pixel_values": random.standard_normal((batch, 3, 224, 224), np.float32)}
    if name.startswith("minilm") or name == "distilbert":
        ids = random.integers(1000, 20_000, (batch, length))
        mask = np.ones_like(ids)
        mask[1:, length - length // 4 :] = 0
        types = {} if name == "distilbert" else {"token_type_ids": np.zeros_like(ids)}
        return {"input_ids": ids, "attention_mask": mask} | types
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
