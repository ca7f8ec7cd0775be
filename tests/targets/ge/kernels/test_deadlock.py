"""Splits at waits that would never end."""

import pytest

from gepass.targets.ge.engines.engine import AscendEngine
from tests.support.ge_device import can_deadlock
from tests.support.ge_graphs import Dump, cores, on_cube, on_vector, pieces

CHIP = cores(24, 48)
MIX = {"tvm_blockdim": 8, "_cube_vector_core_type": "MIX", "_task_ratio_cube_vector": [1, 2]}


def round_trip(member, other, strict=None):
    dump = Dump().member("a", strict=strict, **member).event(0, 1).op("x", stream=1, **other)
    return dump.event(1, 0).member("b")


@pytest.mark.parametrize(
    ("member", "other", "fits"),
    [
        (on_cube(16), on_cube(8), True),
        (on_cube(16), on_cube(9), False),
        (on_cube(24), on_vector(48), True),
        (on_vector(40), on_vector(9), False),
        (MIX, on_vector(32), True),
        (MIX, on_vector(33), False),
        (MIX, on_cube(17), False),
        (on_cube(100), {}, True),
        ({}, on_cube(100), True),
        (on_cube(16), {"tvm_blockdim": 9}, True),
        (on_cube(16), on_cube(0) | {"hcom_block_dim": 9}, False),
        (on_cube(16), {"hcom_block_dim": 9, "_cube_vector_core_type": "AIC"}, False),
        (on_cube(16), on_cube(8) | {"hcom_block_dim": 9}, True),
        (on_cube(16), on_cube(9) | {"_op_aicore_num": "8"}, True),
        (on_cube(16), on_cube(9) | {"_op_vectorcore_num": "8"}, False),
    ],
)
def test_what_a_kernel_waits_for_must_fit_in_the_cores_left(member, other, fits):
    assert pieces(round_trip(member, other).plan(CHIP)) == (["a b"] if fits else ["a", "b"])


def test_a_budget_that_is_unset_is_not_checked():
    dump = round_trip(on_cube(24), on_cube(24))
    assert pieces(dump.plan()) == ["a b"]
    assert pieces(dump.plan("engine aicore { options = {vector_cores: 1} }")) == ["a b"]


def test_a_split_names_its_wait():
    (split,) = round_trip(on_cube(16), on_cube(9)).plan(CHIP).splits
    assert split.node.name == "b"
    assert split.reason == (
        'a deadlock: the kernel would wait here for "x" (event 2, "recv2"); that needs 9 cube '
        "cores, but the kernel holds 16 of the 24"
    )
    assert [node.name for node in split.path] == ["x", "recv2", "b"]


def test_a_kernel_holds_the_cores_of_members_after_the_wait():
    dump = round_trip({}, on_cube(9)).member("c", **on_cube(16))
    assert pieces(dump.plan(CHIP)) == ["a", "b c"]


def test_the_check_goes_back_through_streams_and_events():
    dump = Dump().member("a", **on_cube(16)).op("far", stream=2, **on_cube(9)).op("y", stream=2)
    (split,) = dump.event(2, 1).op("x", stream=1).event(1, 0).member("b").plan(CHIP).splits
    assert '"far", on the way there, needs 9' in split.reason


def test_what_ended_before_the_kernel_began_does_not_count():
    dump = Dump().op("big", stream=1, **on_cube(24)).event(1, 0).member("a", **on_cube(16))
    assert pieces(dump.op("x", stream=1).event(1, 0).member("b").plan(CHIP)) == ["a b"]


def test_the_old_neighbour_of_a_borrowed_member_is_waited_for():
    dump = Dump().member("a", **on_cube(16)).op("x", stream=1, **on_cube(9)).member("p", stream=1)
    (split,) = dump.plan(CHIP).splits
    assert '"x" (before it on stream 1)' in split.reason


def test_an_owner_needs_the_cores_of_its_body():
    dump = round_trip(on_cube(16), {"bodies": ["part"]}).graph("part").op("deep", **on_cube(9))
    assert pieces(dump.plan(CHIP)) == ["a", "b"]


def test_an_op_that_was_moved_off_the_cores_needs_none():
    rule = 'rule r { match n where n.name == "x" place n on aicpu }'
    assert pieces(round_trip(on_cube(16), on_cube(9)).plan(CHIP + rule)) == ["a b"]


def test_two_kernels_that_each_leave_room_may_not_do_so_together():
    dump = Dump().member("a", **on_cube(10)).member("p", scope="t", stream=1, **on_cube(10))
    dump.op("x", stream=2, **on_cube(10)).event(2, 0).event(2, 1)
    dump.member("b").member("q", scope="t", stream=1)
    assert can_deadlock(dump.plan().merged, (24, 48))
    plan = dump.plan(CHIP)
    assert len(plan.splits) == 1
    assert not can_deadlock(plan.merged, (24, 48))


def test_two_kernels_may_wait_for_each_other_if_both_fit():
    dump = Dump().member("a", **on_cube(12)).member("p", scope="t", stream=1, **on_cube(12))
    dump.send(1, 0).send(2, 1).recv(2, 0).recv(1, 1).member("b").member("q", scope="t", stream=1)
    assert pieces(dump.plan(CHIP)) == ["a b", "p q"]
    assert not can_deadlock(dump.plan(cores(23, 48)).merged, (23, 48))


def test_a_kernel_may_not_wait_for_its_own_end():
    plan = Dump().member("a").op("x").event(0, 1).member("p", stream=1).plan()
    assert pieces(plan) == ["a", "p"]
    assert '(event 1, "recv1")' in plan.splits[0].reason


def test_a_kernel_may_not_queue_behind_what_waits_for_it():
    dump = Dump().member("gather", stream=1, _hccl=True).event(1, 0).op("x").member("a")
    plan = dump.plan()
    assert pieces(plan) == ["gather", "a"]
    assert 'wait for "x" on stream 0' in plan.splits[0].reason


def test_there_is_no_cap_on_splits():
    dump = Dump()
    for turn in range(300):
        dump.member(f"a{turn}", **on_cube(16)).event(0, 1).op(f"x{turn}", stream=1, **on_cube(9))
        dump.event(1, 0)
    assert len(pieces(dump.plan(CHIP))) == 300


@pytest.mark.parametrize("strict", ["abort", "bypass"])
def test_a_split_against_deadlock_ignores_strict(strict):
    assert pieces(round_trip(on_cube(16), on_cube(9), strict).plan(CHIP)) == ["a", "b"]


def test_an_engine_that_cannot_wait_is_cut_at_each_event(monkeypatch):
    monkeypatch.setattr(AscendEngine, "can_wait", lambda _: False)
    plan = round_trip({}, {}).member("c").plan()
    assert pieces(plan) == ["a", "b c"]
    assert not any(node.op.endswith("Mem") for g in plan.merged.graphs() for node in g.nodes)
