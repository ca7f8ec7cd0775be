"""llama.cpp as a peer, on SmolLM2-135M's shapes in Q4_0. Its time does not depend on the values."""

import numpy as np
import pytest

LAYERS, WIDTH, HIDDEN, HEADS, SHARED, WORDS = 30, 576, 1536, 9, 3, 49152
WHY = "pip install llama-cpp-python gguf, which builds for some minutes"


def write_model(file):
    gguf, random = pytest.importorskip("gguf", reason=WHY), np.random.default_rng(0)
    writer, kind = gguf.GGUFWriter(file, "llama"), gguf.GGMLQuantizationType.Q4_0
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(SHARED)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")
    narrow = WIDTH // HEADS * SHARED
    layer = {"attn_q": (WIDTH, WIDTH), "attn_k": (narrow, WIDTH), "attn_v": (narrow, WIDTH)}
    layer |= {"attn_output": (WIDTH, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    layer |= {
        "ffn_gate": (HIDDEN, WIDTH),
        "ffn_up": (HIDDEN, WIDTH),
        "attn_norm": (),
        "ffn_norm": (),
    }
    shapes = {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in layer.items()}
    for name, shape in (shapes | {"token_embd": (WORDS, WIDTH), "output_norm": ()}).items():
        if shape:
            blocks = gguf.quantize(random.standard_normal(shape, np.float32) / 30, kind)
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)
        else:
            writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Generation:
    def __init__(self, file, past, tokens, threads):
        llama_cpp = pytest.importorskip("llama_cpp", reason=WHY)
        write_model(file)
        threads = {"n_threads": threads, "n_threads_batch": threads}
        self._model = llama_cpp.Llama(str(file), n_ctx=2048, verbose=False, **threads)
        self._model.eval([7] * past)
        self._past, self._tokens = past, tokens

    def rewind(self):
        self._model.n_tokens = self._past

    def __call__(self):
        for _ in range(self._tokens):
            self._model.eval([7])
