"""Made-up inputs for the decoders of onnxruntime-genai, which leave the size of a head open."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from gepass.backends.ort.stock import StockSession
from gepass.targets import read_graph
from gepass.verify import sample_inputs
from tests.support.models import real_model
from tests.support.verifying import verification_error

DECODER = """<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
g (int64[batch_size, sequence_length] input_ids,
   int64[batch_size, total_sequence_length] attention_mask,
   float[batch_size, 2, past_sequence_length, kv_cache_dim] past_key,
   float[batch_size, 2, past_sequence_length, kv_cache_dim] past_value) => (y, key, value)
<int64[1] axes = {{1}}, int64 one = {{1}}> {{
  h = Gather(table, input_ids)
  counts = ReduceSum<keepdims = 0>(attention_mask, axes)  last = Sub(counts, one)
  lengths = Cast<to = 6>(last)
  shape = Shape(attention_mask)  size = Gather(shape, one)  total = Cast<to = 6>(size)
  {}
}}"""
GROUPED = "y, key, value = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>"
FORMS = {
    "packed": f'p = MatMul(h, w128)  {GROUPED}(p, "", "", past_key, past_value, lengths, total)',
    "apart": f"""q = MatMul(h, w64)  k = MatMul(h, w32)  v = MatMul(h, w32)
        {GROUPED}(q, k, v, past_key, past_value, lengths, total)""",
    "multi-head": """k = MatMul(h, w32)  y, key, value = com.microsoft.MultiHeadAttention
        <num_heads = 2>(k, k, k, "", "", "", past_key, past_value)""",
    "concatenated": """k = MatMul(h, w32)  to = Constant<value_ints = [0, 0, 2, 16]>()
        r = Reshape(k, to)  y = Transpose<perm = [0, 2, 1, 3]>(r)
        key = Concat<axis = 2>(past_key, y)  value = Concat<axis = -2>(past_value, y)""",
}


@pytest.mark.parametrize(
    "dims", [{}, {"batch_size": 2}, {"sequence_length": 1}, {"past_sequence_length": 0}]
)
@pytest.mark.parametrize("form", FORMS)
def test_the_size_of_a_head_comes_from_the_attention(form, dims):
    model = onnx.parser.parse_model(DECODER.format(FORMS[form]))
    shapes = {"table": (9, 8), **{f"w{width}": (8, width) for width in (32, 64, 128)}}
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(np.ones(shape, "f"), name))
    graph = read_graph(model)
    samples = sample_inputs(graph, dims)
    batch, total = samples["attention_mask"].shape
    assert StockSession(graph).run(samples)["key"].shape == (batch, 2, total, 16)


@pytest.mark.models
@pytest.mark.parametrize("name", ["smollm2_int4", "smollm2_genai"])
def test_a_model_of_onnxruntime_genai_verifies_without_inputs(name):
    samples = sample_inputs(read_graph(real_model(name)))
    assert samples["past_key_values.0.key"].shape == (1, 3, 5, 64)
    assert samples["input_ids"].max() > 1000
    assert verification_error(real_model(name)) is None
