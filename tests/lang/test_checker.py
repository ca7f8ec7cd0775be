"""Each file in pass/ checks. Each in fail/ gives the text beside it; GEPASS_BLESS=1 writes that."""

import os
from pathlib import Path

import pytest

from gepass.support.diagnostics import InputError
from tests.support.rules import load_program

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.glob("pass/*.ge")), ids=lambda path: path.stem)
def test_passes(path):
    assert len(load_program([path]).rules) == path.read_text("utf-8").count("\nrule ")


@pytest.mark.parametrize("path", sorted(HERE.glob("fail/*.ge")), ids=lambda path: path.stem)
def test_fails(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(InputError) as caught:
        load_program([Path(path.name)])
    expected = path.with_suffix(".txt")
    if os.environ.get("GEPASS_BLESS"):
        expected.write_text(f"{caught.value}\n", "utf-8")
    assert f"{caught.value}\n" == expected.read_text("utf-8")
