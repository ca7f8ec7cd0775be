import shutil
import subprocess
import sys
from pathlib import Path

BENCHMARK = """
def test_it(figure):
    figure("fast enough", 1.5, ">= 1.5")
    figure("too slow", 0.9, ">= 0.97")
    figure("too large", 1000, "< 1000")
    figure("just so", "text")
"""


def test_a_run_ends_with_the_goals_that_it_missed(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_it.py").write_text(BENCHMARK)
    output = subprocess.check_output(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, text=True
    )
    missed = output.partition("goals missed: 2 of 3")[2].splitlines()[1:-1]
    assert [line.split()[:3] for line in missed] == [
        ["too", "slow", "0.9"],
        ["too", "large", "1000"],
    ]
