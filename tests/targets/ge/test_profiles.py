"""Ascend's profiles, and what they say a scope is worth."""

import csv
import gzip
import json
import statistics
from pathlib import Path

import pytest

from gepass.driver.ascend_profile import read_ascend_profile
from gepass.support.shipped import resolve_argument
from tests.cli.conftest import gepass  # noqa: F401
from tests.support.ge_graphs import Dump

TIMES = {"a": (5, 100), "b": (4, 10), "c": (1500.5, 20), "d": (3, 30), "e": (2, 7), "f": (2, 1)}
OP_SUMMARY = "Model ID,Op Name,OP Type,Task Start Time(us),Task Duration(us),Task Wait Time(us)"
KERNEL_DETAILS = "Model ID,Name,Type,Start Time(us),Duration(us),Wait Time(us)"
ROWS = [
    [1, name, "Relu", "17\t", duration * factor, wait * factor]
    for factor in (9, 1, 0.5)
    for name, (duration, wait) in TIMES.items()
] + [[4294967295, "aclnnMatmul", "MatMulV2", "N/A", 50, "N/A"], [2, "a", "Relu", 0, 77, 77]]


def text(header=OP_SUMMARY, separator=",", number=str, rows=ROWS):
    cells = [
        [number(x) if at > 3 and x != "N/A" else str(x) for at, x in enumerate(r)] for r in rows
    ]
    return "\n".join(separator.join(row) for row in [header.split(","), *cells]) + "\n"


SAVED = {
    "op_summary": text(),
    "kernel_details": text(KERNEL_DETAILS),
    "German": "\ufeffsep=;\nProfil;;\n"
    + text(KERNEL_DETAILS.upper(), ";", lambda x: f"{x:,.2f}".translate({44: 46, 46: 44})).replace(
        "\n", "\r\n"
    )
    + ";;;;;\r\n",
    "thousands": text(number=lambda x: f'"{x:,.2f}"'),
    "exponents": text(separator="\t", number=lambda x: f"{x:.5E}").replace("17\t\t", "17\t"),
}


@pytest.fixture
def run(gepass):  # noqa: F811
    dump, last = Dump().data("x"), "x"
    for name in TIMES:
        dump, last = dump.op(name, last, local_memory_size=64 * (name == "c")), name
    dump.output(last).save(Path("dump.txt"))
    Path("all.ge").write_text('rule r { match n  scope n as "s" }')

    def with_profile(command, *arguments, profile=SAVED["op_summary"]):
        Path("times.csv").write_bytes(profile if isinstance(profile, bytes) else profile.encode())
        return gepass(command, "dump.txt", "--profile", "times.csv", *arguments)

    return with_profile


@pytest.mark.parametrize("form", SAVED)
def test_rules_read_the_medians_of_this_graphs_launches(run, form):
    query = "[[n.seconds * 1e6, n.wait_seconds * 1e6] for n in graph.nodes]"
    result = run("query", "none.ge", "-e", query, profile=SAVED[form])
    said = run("run", "none.ge", profile=SAVED[form]).err
    assert json.loads(result.out) == [pytest.approx(pair) for pair in TIMES.values()]
    assert "6 of the graph's 6 launched nodes, in 18 of its 20 launches" in said


@pytest.mark.parametrize(
    ("profile", "said"),
    [
        (text(rows=ROWS[-2:]), "is not of this graph: it has 1 of"),
        (text().replace("Relu", "Conv2D"), "is not of this graph: it has 0 of"),
        (text(rows=[]), "has no launches"),
        ("a,b\n1,2\n", "has no header"),
        (text().encode("utf-16"), "is not UTF-8"),
        (text().replace("1500.5", "soon"), '"soon" where a time'),
        (text(number=lambda x: f'"{int(x):,}"'), "could be a decimal one"),
    ],
    ids=range(7),
)
def test_a_wrong_profile_is_refused(run, profile, said):
    result = run("run", "none.ge", profile=profile)
    assert result.status == 2 and said in result.err


def test_the_gaps_bound_what_a_scope_is_worth(run):
    document = json.loads(run("profile", "all.ge", "--json").out)
    kernels = [
        (k["launches_saved"], round(k["wait_seconds"] * 1e6)) for k in document["super_kernels"]
    ]
    assert kernels == [(1, 10), (2, 8)]
    assert [(cut["node"], round(cut["wait_seconds"] * 1e6)) for cut in document["cuts"]] == [
        ("c", 50)
    ]
    shown = run("profile", "all.ge").out
    assert all(words in shown for words in ("By op", "By module", "By stream", "no prediction"))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], ["ab"]),
        (["least_gaps=5e-6"], ["ab", "def"]),
        (["least_gaps=5e-6", "most_members=2"], ["ab", "de"]),
    ],
)
def test_the_cookbook_finds_the_runs_that_pay(run, settings, expected):
    rules = resolve_argument(Path("gepass:examples/scopes_from_a_profile.ge"))
    options = [word for each in ["least_gaps=9e-6", *settings] for word in ("--set", each)]
    kernels = json.loads(run("run", rules, "--json", *options).out)["kernels"]
    assert ["".join(k["nodes"]) for k in kernels if k["scope"]] == expected


def test_a_real_profile(shared, tmp_path):
    path = tmp_path / "kernel_details.csv"
    path.write_bytes(gzip.decompress((shared / f"data/profiles/{path.name}.gz").read_bytes()))
    with path.open() as file:
        rows = list(csv.DictReader(file))
    ops = [op for model in read_ascend_profile(path).models for op in model]
    assert sum(op.launches for op in ops) == len(rows) == 591
    for op in ops:
        times = [float(row["Duration(us)"]) for row in rows if row["Name"] == op.name]
        assert op.seconds * 1e6 == pytest.approx(statistics.median(times))
