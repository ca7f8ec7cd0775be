import pytest

from gepass.lowering import lower, steps
from gepass.planner.pipeline import run_passes
from gepass.runtime import Executor
from gepass.support.diagnostics import InputError, PlanError
from gepass.targets.ge.read import read_ge
from gepass.verify import check_plan
from tests.support.ge_graphs import Dump, program_of, unpack


def lowered(graph):
    plan, registry, _ = run_passes(graph, program_of(""))
    result = lower(plan, registry)
    check_plan(plan, result, registry)
    return plan, result, registry


def one_op(**tensor):
    return Dump().data("x", **tensor).op("a", "x", **tensor).output("a").read()


@pytest.mark.parametrize(("halves", "rounded"), [(0, 32), (1, 64), (16, 64), (17, 96)])
def test_sizes_are_rounded_up_to_32_bytes_plus_32(halves, rounded):
    # The output, its copy on the host, and the input's copy on the device.
    assert lowered(one_op(shape=(halves,)))[1].peak_bytes == 3 * rounded


def test_a_dynamic_size_counts_at_its_upper_bound_if_it_has_one():
    def peak(**tensor):
        return lowered(one_op(**tensor))[1].peak_bytes

    assert peak(shape=(-1, 4), ranges=[[1, 100], [4, 4]]) == peak(shape=(100, 4))
    assert peak(shape=(-1, 4), ranges=[[1, -1], [4, 4]]) is None
    assert peak(shape=(-2,)) is None


def round_trip():
    """The super kernel of `a` and `c` waits inside for `b`, which reads from it."""
    dump = Dump().data("x").member("a", "x").event(0, 1).op("b", "a", stream=1).event(1, 0)
    return dump.member("c", "b").output("c").read()


def test_a_path_may_leave_a_super_kernel_and_come_back():
    plan, graph, _ = lowered(round_trip())
    assert len(plan.kernels) == 2
    lines = [line.split()[:2] for line in graph.render().splitlines() if line.startswith("  [")]
    shown = ("Launch", "Send", "Recv", "SendMem", "RecvMem", "Copy", "Free")
    assert " ".join("".join(line) for line in lines if line[1] in shown).startswith(
        "[0]Launch [0]SendMem [0]RecvMem [0]Copy [1]Recv [1]Launch [1]Send [1]Free"
    )


def test_guards_are_checked_for_ge_too():
    plan, graph, registry = lowered(round_trip())
    main = graph.root.main
    main.remove(next(step for step in main if isinstance(step, steps.Free)))
    with pytest.raises(PlanError, match="never freed"):
        check_plan(plan, graph, registry)


def test_executing_is_a_clear_error():
    _, graph, registry = lowered(one_op())
    executor = Executor(graph, registry)
    for attempt in (lambda: executor.run({}), executor.prepare):
        with pytest.raises(InputError, match="GE graph cannot be executed"):
            attempt()
    executor.close()


@pytest.mark.parametrize("name", ["unet_events", "conv_dynamic"])
def test_real_dumps_lower_to_legal_graphs(shared, tmp_path, name):
    plan, graph, _ = lowered(read_ge(unpack(shared, name, tmp_path)))
    assert graph.render().count("Launch") == sum(not k.runs_bodies for k in plan.kernels)
    if name == "unet_events":
        largest = max(tensor.bytes for kernel in plan.kernels for tensor in kernel.outputs)
        assert graph.peak_bytes > largest
