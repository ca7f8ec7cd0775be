"""Prints where an engine differs from stock, in all ops or some. Rewrites `openvino`'s table."""

import json
from contextlib import closing
from importlib.metadata import version

import click

from gepass.backends.native.trace.ops import OPS
from tests.support.survey.forms import seeds
from tests.support.survey.search import survey
from tests.support.survey.subjects import SUBJECTS
from tests.support.survey.tables import entry, wrong_values
from tests.support.survey.trials import Runner


def _has_wrong_values(engine, ops, rounds):
    found = False
    with closing(Runner(engine)) as runner:
        for op in ops or [op for op in seeds() if engine == "host" or ("", op) in OPS]:
            trials = survey(runner, op, SUBJECTS[engine].effort, rounds)
            wrong = list(wrong_values(trials))
            click.echo(
                "\n  ".join([f"{op}: {len(wrong)} differences in {len(trials)} forms", *wrong])
            )
            found = found or bool(wrong)
    return found


@click.command(help=__doc__)
@click.argument("engine", type=click.Choice(["host", "native", "openvino"]))
@click.argument("ops", nargs=-1)
@click.option("--rounds", default=2, help="Of random walks. The tests repeat the first.")
def main(engine, ops, rounds):
    subject = SUBJECTS[engine]
    if subject.coverage is None:
        raise SystemExit(_has_wrong_values(engine, ops, rounds))
    table = dict(subject.coverage.ops) if ops else {}
    with closing(Runner(engine)) as runner:
        for op in ops or seeds():
            trials = survey(runner, op, subject.effort, rounds)
            table[op] = entry(trials)
            failed = [trial for trial in trials if trial.fault]
            click.echo(f"{op}: {len(failed)} of {len(trials)} forms differ")
            for trial in failed:
                click.echo(f"  {trial.form}: {trial.fault}")
    packages = ("numpy", "onnx", "onnxruntime", "openvino")
    document = {
        "tested_with": {package: version(package) for package in packages},
        "ops": {op: listed for op, listed in sorted(table.items()) if listed},
    }
    subject.coverage.path.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
