"""The same programs with and without `gepass exec`, in turns. `make bench-clients` runs this."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.benchmarks.conftest import settle
from tests.clients.test_exec import command

pytestmark = pytest.mark.bench


@pytest.mark.parametrize("name", ["sentence_transformers", "whisper"])
def test_under_exec(name, figure):
    pytest.importorskip("optimum", reason="`make bench-clients` installs it")
    subprocess.run(command(name), check=True, capture_output=True)
    with ExitStack() as running:

        def start(*before):
            line, pipe = [*command(name, *before), "--turns"], subprocess.PIPE
            process = running.enter_context(
                subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True)
            )
            process.stdout.readline()
            return process

        def seconds(process):
            settle()
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        stock, ours = start(), start("--with-defaults")
        ratios = [seconds(stock) / seconds(ours) for _ in range(15)]
    figure(f"{name} under gepass exec", ratios, ">= 0.97", shown="{} times stock's speed")
