"""What the passes ask of an engine, each shown to change the plan."""

import pytest

import gepass
from gepass.backends import catalog
from gepass.backends.host.engine import HostEngine
from tests.support.plans import compile_text
from tests.support.policies import CHAIN, Outcome, failure


class Toy(HostEngine):
    composite = True


@pytest.fixture
def toy(monkeypatch):
    def install(**methods):
        monkeypatch.setattr(catalog, "_plug_ins", lambda: {"toy": "gepass:toy_engine"})
        monkeypatch.setattr(gepass, "toy_engine", type("Toy", (Toy,), methods), raising=False)
        return 'engine toy { backend = "toy" }\n'

    return install


def test_a_lossy_engine_is_taken_only_by_a_rule_or_as_the_last_and_then_with_a_warning(toy):
    rules = toy(keeps_precision=lambda _, node: gepass.Support(node.op != "Neg", "it rounds"))
    free = Outcome(CHAIN, rules)
    assert (free.on("toy"), free.messages) == ("a c d", [])
    for action in ("place n on toy", "forbid n on ort, native, host"):
        forced = Outcome(CHAIN, rules + f"rule r {{ match n: Neg  {action} }}")
        assert forced.on("toy") == "a b c d"
        assert forced.messages == ['toy loses precision on node "b": it rounds']


def test_a_node_that_the_engine_cannot_fuse_cuts_a_scope(toy):
    rules = toy(can_fuse=lambda _, node: gepass.Support(node.op != "Neg", "it needs a barrier"))
    outcome = Outcome(CHAIN, rules + 'rule r { match n  scope n as "s" }')
    assert outcome.super_kernels == [("s", "a"), ("s", "c d")]
    assert outcome.splits[0] == ("b", "toy cannot fuse it: it needs a barrier")


def test_a_refreshed_op_list_counts_in_the_next_placement(toy):
    def refresh(self):
        self.loaded = True
        return True

    def supports(self, node):
        return gepass.Support(hasattr(self, "loaded"), "its ops are not loaded yet")

    evict = "rule out { match kernel k  where k.engine == ort  evict k }"
    assert Outcome(CHAIN, toy(supports=supports) + evict).on("toy") == ""
    assert Outcome(CHAIN, toy(supports=supports, refresh=refresh) + evict).on("toy") == "a b c d"


def test_an_engine_is_initialised_once_and_finalised_even_if_planning_fails(toy):
    calls = []
    rules = toy(initialise=lambda _: calls.append("start"), finalise=lambda _: calls.append("end"))
    with compile_text(CHAIN, rules):
        assert calls == ["start"]
    failure(CHAIN, rules + 'rule r { error "no" }')
    failure(CHAIN, rules + "rule r { match n  place n on ort  place n on host }")
    assert calls == ["start", "end"] * 3
