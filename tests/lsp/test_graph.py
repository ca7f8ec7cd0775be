"""With a graph in the settings: its names, and what each rule matches."""

import asyncio
import os
import signal

import psutil
import pytest

from tests.support.editor import SERVER, Editor, initialize

GRAPH = r"""
<ir_version: 10, opset_import: ["" : 21]>
g (float[N, 8] x) => (float[N, 8] y) {
  ["/enc/layer.0/Relu"] a = Relu(x)
  ["/enc/layer.1/Relu"] b = Relu(a)
  ["say \"hi\""] y = Softmax(b)
}
"""
RULES = """\
param least = 3
rule single { match n  where in_module(n, "enc.layer.*")  place n on host }
rule pair { match a -> b  mark b as "x" }
rule missed { match n: Softmax  where n.outputs[0].rank >= least  fuse n }
rule absent { match n: Rellu  fuse n }
"""


@pytest.fixture
async def editor(editor):
    editor.save("m.onnxtxt", GRAPH)
    editor.configure(graph="m.onnxtxt")
    return editor


async def test_each_rule_shows_its_matches_or_its_nearest_miss(editor):
    lenses = await editor.type(RULES).lenses()
    assert lenses.pop("rule missed").endswith(
        "where n.outputs[0].rank >= least is false (n.outputs[0].rank is 2, least is 3)"
    )
    assert lenses == {
        "rule single": "matched 2 nodes",
        "rule pair": "matched 3 nodes in 2 matches",
        "rule absent": "no match: the graph has no Rellu",
    }
    assert sorted(await editor.underlined()) == ["Rellu", "n.outputs[0].rank >= least"]

    editor.configure(graph="m.onnxtxt", params={"least": 2, "another_files": 1})
    assert (await editor.lenses())["rule missed"] == "matched 1 node"
    assert await editor.fixed() == [RULES.replace("Rellu", "Relu")]

    edited = RULES.replace("layer.*", "layer.1")
    assert (await editor.type(edited).lenses())["rule single"] == "matched 1 node"
    lenses = await editor.type(RULES.replace("enc.layer", "layer")).lenses()
    assert lenses["rule single"].endswith('is false ("/enc/layer.0/Relu" is in "enc.layer.0")')
    await editor.type(edited).lenses()
    assert (await editor.type(edited + "ru").lenses())["rule single"] == "matched 1 node (outdated)"

    editor.type("rule a { match n  pin n on host }\nrule b { match n  pin n on ort }")
    assert (await editor.lenses())["rule a"].startswith("no plan: ")
    assert await editor.underlined() == ["pin n on ort"]

    editor.type(
        'function half """(x) => (y) { y = Abs(x) }"""\n'
        "rule r { match n: Relu  replace n by half(n.inputs[0]) }"
    )
    assert await editor.underlined() == ["replace n by half(n.inputs[0])"]


async def test_the_graphs_names_are_completed(editor):
    await editor.type("").lenses()

    async def offered(condition):
        return await editor.type(f"rule r {{ match n  where {condition}").completions()

    names = ["/enc/layer.0/Relu", "/enc/layer.1/Relu", r"say \"hi\""]
    assert list(await offered('node("‸')) == names
    assert list(await offered('n.name in ["/enc/la‸"]')) == names
    assert r"/enc/layer\.0/Relu" in await offered('matches(n.name, r"‸")')
    assert list(await offered('n.module == "‸"')) == ["enc.layer.0", "enc.layer.1"]
    assert {"enc", "enc.layer.*", "enc.layer.1"} <= {*await offered('in_module(n, "‸')}
    assert list(await offered('n.inputs[0].dtype != "‸')) == ["float32"]
    assert list(await offered("n.attrs.‸")) == ["axis"]
    ops = await editor.type("rule r { match n: ‸").completions()
    assert [(op, ops[op].detail) for op in ops][:2] == [("Relu", "2 nodes"), ("Softmax", "1 node")]


async def test_a_graph_that_is_written_again_is_read_again(editor):
    assert (await editor.type(RULES).lenses())["rule single"] == "matched 2 nodes"
    editor.save("m.onnxtxt", GRAPH.replace("enc/layer.1", "head"))
    assert (await editor.type(RULES).lenses())["rule single"] == "matched 1 node"


async def test_bad_settings_are_named(editor):
    editor.type(RULES)
    for settings, message in [
        ({"grpah": "m.onnx"}, "did you mean `graph`?"),
        ({"dims": {"N": "1"}}, "`dims` must map names to sizes"),
        ({"graph": "none.onnx"}, "cannot read"),
    ]:
        editor.configure()
        editor.configure(**settings)
        assert await editor.lenses() == {}
        assert message in editor.client.messages.pop().message


@pytest.mark.skipif(os.name != "posix", reason="stops a process with a signal")
async def test_a_plan_that_takes_for_ever_blocks_nothing(tmp_path):
    client = await SERVER.start()
    editor = Editor(client, tmp_path)
    editor.save("m.onnxtxt", GRAPH)
    await initialize(client, tmp_path, settings={"graph": "m.onnxtxt"}, refreshes=True)
    server = psutil.Process(client._server.pid)

    def worker():
        return next(each for each in server.children() if "spawn_main" in " ".join(each.cmdline()))

    async def refreshed():
        await asyncio.wait_for(client.new_lenses.wait(), 120)
        client.new_lenses.clear()
        return (await editor.lenses())["rule single"]

    try:
        editor.type(RULES)
        assert await refreshed() == "matched 2 nodes"
        worker().send_signal(signal.SIGSTOP)
        editor.type(RULES + "\n")
        await asyncio.sleep(0.5)
        assert "nodes" in await editor.type(RULES + "let x = len(graph.‸nodes)").completions()
        assert "Graph.nodes" in await editor.hover()
        assert (await editor.lenses())["rule single"] == "matched 2 nodes (outdated)"
        assert not client.new_lenses.is_set()

        worker().kill()
        await refreshed()
        editor.type(RULES)
        assert await refreshed() == "matched 2 nodes"
        last = worker()
    finally:
        server.kill()
        await client.stop()
    async with asyncio.timeout(30):
        while last.is_running() and last.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.05)
