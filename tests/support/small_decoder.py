"""A decoder of two layers with a KV cache and random weights, and greedy generation from it."""

import numpy as np
from onnx import numpy_helper

from tests.support.plans import parse_model

LAYERS, HEADS, WIDTH, TOKENS = 2, 2, 32, 50
CACHE = [f"present.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
_LAYER = """
    n# = LayerNormalization(h#, gain)
    q# = MatMul(n#, wq#)  k# = MatMul(n#, wk#)  v# = MatMul(n#, wv#)
    qh# = Reshape(q#, heads)  kh# = Reshape(k#, heads)  vh# = Reshape(v#, heads)
    "present.#.key" = Concat<axis = 1>("past.#.key", kh#)
    "present.#.value" = Concat<axis = 1>("past.#.value", vh#)
    kt# = Transpose<perm = [0, 2, 1]>("present.#.key")
    s# = MatMul(qh#, kt#)  p# = Softmax(s#)  c# = MatMul(p#, "present.#.value")
    f# = Reshape(c#, flat)  o# = MatMul(f#, wo#)  t# = Tanh(o#)  h@ = Add(h#, t#)
"""


def small_decoder():
    """It takes one token at a time, whose position is the length of its cache."""
    size = HEADS * WIDTH
    pasts = ", ".join(f'float[{HEADS}, P, {WIDTH}] "{past_of(name)}"' for name in CACHE)
    presents = ", ".join(f'float[{HEADS}, T, {WIDTH}] "{name}"' for name in CACHE)
    layers = "".join(_LAYER.replace("#", str(n)).replace("@", str(n + 1)) for n in range(LAYERS))
    model = parse_model(f"""g (int64[1] token, {pasts}) => (float[1, {TOKENS}] logits, {presents})
        <int64[3] heads = {{{HEADS}, 1, {WIDTH}}}, int64[2] flat = {{1, {size}}}> {{
        position = Shape<start = 1, end = 2>("past.0.key")
        word = Gather(words, token)  place = Gather(places, position)  h0 = Add(word, place)
        {layers}
        logits = MatMul(h{LAYERS}, head) }}""")
    shapes = {
        "words": (TOKENS, size),
        "places": (64, size),
        "head": (size, TOKENS),
        "gain": (size,),
    }
    shapes |= {f"w{kind}{n}": (size, size) for kind in "qkvo" for n in range(LAYERS)}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = random.standard_normal(shape, np.float32) / (4 if name[0] == "w" else 1)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def past_of(present):
    return present.replace("present", "past")


def generate(step, count):
    tokens = [1]
    cache = {past_of(name): np.zeros((HEADS, 0, WIDTH), np.float32) for name in CACHE}
    for _ in range(count):
        results = step({"token": np.array(tokens[-1:]), **cache})
        cache = {past_of(name): results[name] for name in CACHE}
        tokens.append(int(results["logits"].argmax()))
    return tokens
