import re
from pathlib import Path
from random import Random

import pytest

from gepass.lang.syntax.parser import file_tokens
from gepass.lang.tools.formatter import format_source
from gepass.support.diagnostics import InputError, Source
from gepass.support.shipped import RULES_FOLDER

FILES = sorted([*RULES_FOLDER.rglob("*.ge"), *Path(__file__).parent.glob("pass/*.ge")])

UNTIDY = """

  # head
gepass 1 param a=-1# why
let b=[ 1 ,

  # inner
      2 ] [ 0 : - 1 ]
engine e{backend="ort",cost=a- 1}
# about r
rule r{priority - 1 match x:A|B->y

   where not(x . op in("A",))and
len (x.inputs)>1 fuse x,y with{ max_nodes:2 }
# last


}"""
TIDY = """\
# head
gepass 1

param a = -1  # why
let b = [1,

  # inner
  2][0:-1]
engine e { backend = "ort", cost = a - 1 }

# about r
rule r {
  priority -1
  match x: A | B -> y

  where not (x.op in ("A",)) and
    len(x.inputs) > 1
  fuse x, y with {max_nodes: 2}
  # last
}
"""


def formatted(text):
    return format_source(Source("x.ge", text))


def test_layout():
    assert formatted(UNTIDY) == TIDY


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_our_files_are_formatted(path):
    assert formatted(path.read_text("utf-8")) == path.read_text("utf-8")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_any_spacing_keeps_tokens_and_comments_and_settles_at_once(path):
    random, tokens = Random(path.name), file_tokens(path.read_text("utf-8"))
    gaps = [" "] * 8 + ["\t ", "\n", "\n\n\n   ", " #<{}>\n", "\n#<{}>  \n\n"]
    text = "".join(random.choice(gaps).format(n) + token for n, token in enumerate([*tokens, ""]))
    once = formatted(text)
    assert file_tokens(once) == tokens
    assert re.findall(r"#<\d+>", once) == re.findall(r"#<\d+>", text)
    assert formatted(once) == once


def test_a_file_that_does_not_parse_is_refused():
    with pytest.raises(InputError, match="never closed"):
        formatted("rule r {")
