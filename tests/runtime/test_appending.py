"""Under `keep`, a cache grows in place, and no array that was handed out ever changes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gepass
from tests.support.fused_nodes import Maker
from tests.support.native_kernels import one_node, stock
from tests.support.stock import assert_same, wrong_in_older_stock

PAST = np.zeros((2, 2, 0, 16), np.float32)
HEADS = {"outputs": 3, "num_heads": 2}


def concat(make, pasts, length):
    return one_node("Concat", pasts[0], make.floats(2, 2, length, 16), axis=-2)


def attention(make, pasts, length):
    new = make.floats(3, 2, 2, length, 16)
    return one_node("Attention", *new, None, *pasts, outputs=3, opset=23, is_causal=1)


def multi_head(make, pasts, length):
    new = make.floats(3, 2, length, 32)
    return make.node("MultiHeadAttention", *new, None, None, None, *pasts, **HEADS)


def group_query(make, pasts, length, short=0):
    total = np.array(pasts[0].shape[2] + length, np.int32)
    operands = (
        *make.floats(3, 2, length, 32),
        *pasts,
        np.int32([total - 1, total - 1 - short]),
        total,
    )
    return make.node("GroupQueryAttention", *operands, kv_num_heads=2, **HEADS)


@pytest.fixture
def decoder(tmp_path):
    """Gives a step, which checks its results against stock, and returns the caches."""
    rules = tmp_path / "native.ge"
    rules.write_text("rule all { match n  place n on native }")
    plans = {}

    def step(kind, pasts, length=1, seed=0, **options):
        model, feeds = kind(Maker(seed), pasts, length, **options)
        plan = plans[kind] = plans.get(kind) or gepass.compile(model, [rules])
        keep = ["y0"] if kind is concat else ["y1", "y2"]
        results = plan.run(feeds, keep)
        assert_same(results, stock(model, feeds))
        return [results[name] for name in keep]

    yield step
    for plan in plans.values():
        plan.close()


@pytest.mark.parametrize("kind", [concat, attention, multi_head, group_query])
def test_a_cache_is_seldom_moved_and_never_changed(decoder, kind):
    history = [decoder(kind, [PAST, PAST], 3)]
    copies = [[cache.copy() for cache in history[0]]]
    for seed in range(80):
        history.append(decoder(kind, history[-1], seed=seed))
        copies.append([cache.copy() for cache in history[-1]])
    assert_same(history, copies, 0)
    assert not any(cache.flags.writeable for caches in history for cache in caches)
    assert len({caches[0].ctypes.data for caches in history}) == 2


@pytest.mark.parametrize("kind", [concat, group_query])
def test_a_cache_can_be_fed_again_as_in_a_beam_search(decoder, kind):
    stem = decoder(kind, decoder(kind, [PAST, PAST], 4))
    with ThreadPoolExecutor(4) as pool:
        beams = list(pool.map(lambda seed: decoder(kind, stem, seed=seed), range(8)))
    assert sum(np.shares_memory(beam[0], stem[0]) for beam in beams) <= 1
    for seed, beam in enumerate(beams):
        assert_same(beam, decoder(kind, stem, seed=seed), 0)
        decoder(kind, beam)


def test_a_view_of_a_cache_is_an_array_like_any_other(decoder):
    [cache] = decoder(concat, [PAST], 5)
    before = cache.copy()
    for view in (cache[:, :, :3], cache[::-1], cache[...]):
        assert not np.shares_memory(decoder(concat, [view])[0], cache)
    assert_same(cache, before, 0)


@wrong_in_older_stock("gives other values in a prompt's padding")
def test_a_ragged_batch_is_copied_since_it_writes_inside_its_cache(decoder):
    prompt = decoder(group_query, [PAST, PAST], 5, short=2)
    before = [cache.copy() for cache in prompt]
    caches = prompt
    for seed in range(3):
        caches = decoder(group_query, caches, seed=seed, short=2)
    assert_same(prompt, before, 0)


def test_without_keep_a_kept_cache_gives_the_caller_s_own_arrays(tmp_path):
    (tmp_path / "native.ge").write_text("rule all { match n  place n on native }")
    model, feeds = concat(Maker(0), [PAST], 2)
    with (
        gepass.compile(model, [tmp_path / "native.ge"]) as plan,
        gepass.compile(model, []) as other,
    ):
        feeds["x0"] = plan.run(feeds, ["y0"])["y0"]
        for each in (plan, other):
            assert_same(results := each.run(feeds), stock(model, feeds))
            assert results["y0"].flags.carray
