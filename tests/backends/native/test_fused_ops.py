"""ONNX Runtime's own fused ops, in random forms, between guard pages and against stock."""

import numpy as np
import pytest

import gepass
from gepass.backends.native.engine import NativeEngine
from gepass.ir import EngineSpec
from gepass.targets.onnx.reader import read_onnx
from tests.support.fused_nodes import KINDS, Maker, fused_node
from tests.support.native_kernels import CPUS, check_against_stock, compile_for
from tests.support.stock import wrong_in_older_stock

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@wrong_in_older_stock("lacks some of these forms")
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", KINDS)
def test_random_forms(kind, seed):
    check_against_stock(*fused_node(kind, seed), **CLOSE)


@wrong_in_older_stock("lacks some of these forms")
@pytest.mark.conformance
@pytest.mark.parametrize("kind", KINDS[:3])
def test_many_more_forms_of_attention(kind):
    for seed in range(20, 200):
        check_against_stock(*fused_node(kind, seed), **CLOSE)


def token(past, ends, **attrs):
    make = Maker(0)
    cache, sizes = make.floats(2, len(ends), 2, past, 32), {"num_heads": 6, "kv_num_heads": 2}
    lengths = np.int32(ends) - 1, np.array(past + 1, np.int32)
    x = make.floats(len(ends), 1, 320)
    return make.node(
        "GroupQueryAttention", x, None, None, *cache, *lengths, outputs=3, **sizes, **attrs
    )


@pytest.mark.parametrize("cpu", CPUS)
def test_a_token_reads_the_cache_where_it_lies(cpu, monkeypatch):
    compile_for(cpu, monkeypatch)
    for past in (1, 15, 200):
        model, feeds = token(past, [past + 1, past])
        assert ["attention_in_place"] in check_against_stock(model, feeds, **CLOSE).tasks(feeds)


@pytest.mark.parametrize("ends", [[0, 5], [5, 6], [-7, 2**31 - 1]])
def test_lengths_that_do_not_fit_the_cache_read_nothing_out_of_bounds(ends):
    model, feeds = token(4, ends)
    with pytest.raises(gepass.GepassError, match="too short or too long"):
        check_against_stock(model, feeds)


@wrong_in_older_stock("lacks some of these forms")
@pytest.mark.parametrize("attrs", [{"smooth_softmax": 1}, {"qk_output": 1}])
def test_a_form_that_is_left_out_is_declined_by_name(attrs):
    [node] = read_onnx(token(4, [5], **attrs)[0]).nodes
    answer = NativeEngine(EngineSpec("native", "native"), 1).supports(node)
    assert not answer
    assert next(iter(attrs)) in answer.reason


@wrong_in_older_stock("lacks some of these forms")
@pytest.mark.parametrize("softcap", [0.0, 2.0])
def test_padding_past_the_window_of_a_prompt(softcap):
    make, sizes = Maker(0), {"num_heads": 2, "kv_num_heads": 2, "local_window_size": 4}
    cache, lengths = make.floats(2, 2, 2, 0, 16), (np.int32([3, 13]), np.array(30, np.int32))
    operands = make.floats(2, 30, 96), None, None, *cache, *lengths
    case = make.node("GroupQueryAttention", *operands, outputs=3, softcap=softcap, **sizes)
    check_against_stock(*case, **CLOSE)
