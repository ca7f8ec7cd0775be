"""Programs that know nothing of gepass: `programs.py NAME FOLDER [--turns]`.

Each prints its result as JSON. With `--turns`, it then does its work once for each line that it
reads, and prints the seconds, so that two processes can take turns.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

SENTENCES = [
    "Rules say which op runs where.",
    "The cat sat on the mat, and then it went to sleep in the sun for the rest of the afternoon.",
    "Nothing in this program has changed.",
    "A short one.",
]


def sentence_transformers(_):
    from sentence_transformers import SentenceTransformer

    options = {"file_name": "onnx/model.onnx", "provider": "CPUExecutionProvider"}
    model = SentenceTransformer("Xenova/all-MiniLM-L6-v2", backend="onnx", model_kwargs=options)
    return lambda: model.encode(SENTENCES * 8, batch_size=8).tolist()


def whisper(folder):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    name = "openai/whisper-tiny"
    if not (folder / "done").exists():
        ORTModelForSpeechSeq2Seq.from_pretrained(name, export=True).save_pretrained(folder)
        (folder / "done").touch()
    model = ORTModelForSpeechSeq2Seq.from_pretrained(folder)
    seconds = np.arange(48_000) / 16_000
    sound = np.sin(2 * np.pi * 220 * seconds * (1 + seconds / 3)) * np.sin(9 * seconds) ** 2
    features = AutoProcessor.from_pretrained(name)(sound, sampling_rate=16_000, return_tensors="pt")
    limits = {"min_new_tokens": 24, "max_new_tokens": 24}
    return lambda: model.generate(features.input_features, language="en", **limits).tolist()


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    source = ModelSource(hf=name)
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, 384)
    model = TextEmbedding(name, cache_dir=str(folder))
    return lambda: [vector.tolist() for vector in model.embed(SENTENCES)]


if __name__ == "__main__":
    work = globals()[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps(work()), flush=True)
    for _ in sys.stdin if sys.argv[3:] else ():
        start = time.perf_counter()
        work()
        print(time.perf_counter() - start, flush=True)
