"""The merged graph: ports, control edges and events."""

from tests.support.ge_device import orderings
from tests.support.ge_graphs import CASES, Dump, plan_of

MEMORY = 1073741823


def listing(graph, stream=None):
    return [
        (node.op, node.attrs["event_id"]) if "event_id" in node.attrs else node.name
        for node in graph.nodes
        if stream in (None, node.stream) and node.op != "Data"
    ]


def body_of(plan, number=0):
    kernel = [node for node in plan.merged.nodes if node.op == "SuperKernel"][number]
    return next(iter(kernel.bodies.values()))


def events(plan):
    return [(event.after.name, event.before.name) for event in plan.events]


def test_inputs_outputs_and_control_edges():
    dump = Dump().data("x").op("gate").member("a", "x").member("b", "a", "x", "gate:-1", "a:-1")
    plan = dump.op("late", "a", "b:-1").output("b").plan()
    body = body_of(plan)
    kernel = body.owner
    assert [tensor.name for tensor in kernel.inputs] == ["x:0"]
    assert [tensor.outer for tensor in body.inputs] == kernel.inputs
    assert [tensor.name for tensor in kernel.outputs] == ["a:0", "b:0"]
    assert [node.name for node in kernel.control_inputs] == ["gate"]
    assert body.nodes[1].control_inputs == [body.nodes[0]]
    late = plan.merged.nodes[-2]
    assert (late.inputs[0].producer, late.control_inputs) == (kernel, [kernel])


def test_a_round_trip_waits_inside_the_kernel():
    plan = plan_of(CASES / "round_trip_through_other_stream.txt")
    assert listing(body_of(plan)) == ["a", "b", ("SendMem", MEMORY), ("RecvMem", MEMORY + 1), "c"]
    assert listing(plan.merged, 2) == [("RecvMem", MEMORY), "scatter", ("SendMem", MEMORY + 1)]
    assert events(plan) == [("b", "scatter"), ("scatter", "c")]
    assert [node.op for node in plan.graph.nodes].count("Send") == 2


def test_events_at_the_ends_of_kernels_stay_ordinary():
    plan = plan_of(CASES / "event_between_two_kernels.txt")
    assert listing(plan.merged, 1) == ["aicore_0", ("Send", 100)]
    assert listing(plan.merged, 2) == [("Recv", 100), "aicore_2"]


def test_members_from_another_stream_get_events_with_their_old_neighbours():
    dump = Dump().op("before", stream=1).member("a").member("p", stream=1).member("b")
    plan = dump.op("after", stream=1).plan()
    assert listing(body_of(plan)) == ["a", ("RecvMem", MEMORY), "p", ("SendMem", MEMORY + 1), "b"]
    assert listing(plan.merged, 1) == [
        "before",
        ("SendMem", MEMORY),
        ("RecvMem", MEMORY + 1),
        "after",
    ]
    assert events(plan) == [("before", "p"), ("p", "after")]


def test_new_events_at_the_ends_are_ordinary_and_take_free_numbers():
    dump = Dump().send(7, 3).recv(7, 4).op("before", stream=1).member("p", stream=1, _hccl=True)
    plan = dump.member("a").member("q", stream=2).op("after", stream=2).plan()
    assert listing(plan.merged, 0) == [("Recv", 8), "aicore_1", ("Send", 9)]
    assert listing(plan.merged, 1) == ["before", ("Send", 8)]
    assert listing(plan.merged, 2) == [("Recv", 9), "after"]


def test_no_ordering_is_added_where_the_file_has_none():
    plan = Dump().member("a").member("b", "a").op("reader", "a", stream=1).plan()
    assert plan.events == []
    assert orderings(plan.merged) == {("a", "b")}


def test_an_event_between_two_members_orders_no_streams_any_more():
    plan = plan_of(CASES / "collective_first_picks_other_stream.txt")
    assert plan.events == []
    assert listing(body_of(plan)) == ["gather", ("SendMem", MEMORY), ("RecvMem", MEMORY), "a", "b"]


def test_notifies_are_numbered_apart_from_events():
    dump = Dump().member("a").node("notify", "SendNotify", notify_id=1).member("b").send(1, 0)
    dump.node("wait", "RecvNotify", notify_id=1, stream=1).op("p", stream=1)
    plan = dump.recv(1, 2).op("q", stream=2).plan()
    assert events(plan) == [("a", "p"), ("b", "q")]
    assert listing(plan.merged, 1) == [("RecvMem", MEMORY), "p"]
    assert listing(plan.merged, 2) == [("Recv", 1), "q"]


def test_memory_events_of_the_file_keep_their_numbers():
    dump = Dump().node("s", "SendMem", event_id=MEMORY, stream=2)
    dump.node("r", "RecvMem", event_id=MEMORY, stream=3)
    plan = dump.member("a").event(0, 1).member("b").op("p", stream=1).plan()
    assert listing(body_of(plan)) == ["a", ("SendMem", MEMORY + 1), "b"]


def test_a_number_may_be_used_again():
    dump = Dump()
    for turn in "12":
        dump.op(f"a{turn}").node(f"s{turn}", "Send", event_id=0)
        dump.node(f"r{turn}", "Recv", event_id=0, stream=1).op(f"p{turn}", stream=1)
    assert events(dump.plan()) == [("a1", "p1"), ("a2", "p2")]


def test_a_recv_may_come_before_its_send_in_the_file():
    dump = Dump().member("a").recv(1, 0).member("b").member("p", stream=1).send(1, 1)
    (kernel,) = dump.plan().kernels
    assert [node.name for node in kernel.members] == ["a", "p", "b"]


def test_an_event_may_lead_into_a_body():
    dump = Dump().op("p", stream=1).send(1, 1).op("call", bodies=["part"]).graph("part")
    plan = dump.member("a").recv(1, 0).member("b").plan()
    assert events(plan) == [("p", "b")]
    assert listing(plan.merged, 1) == ["p", ("SendMem", MEMORY)]
