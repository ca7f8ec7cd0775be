"""The TextMate grammar and the manual name all that the language has."""

import json
import re
from pathlib import Path

from gepass.lang.actions import ACTIONS
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.types import SIMPLE
from gepass.lang.syntax.tables import lark_parser

ROOT = Path(__file__).parents[2]
TEXTMATE = json.loads((ROOT / "editors/vscode/gepass.tmLanguage.json").read_text("utf-8"))
PATTERNS = {each["name"]: each["match"] for each in TEXTMATE["patterns"] if "match" in each}
MANUAL = (ROOT / "docs/language.md").read_text("utf-8")
LITERALS = {each.pattern.value for each in lark_parser().terminals if each.pattern.type == "str"}


def words_of(*scopes):
    listed = (re.match(r"\\b\(([\w|]+)\)", p) for n, p in PATTERNS.items() if n.startswith(scopes))
    return {word for found in listed if found for word in found[1].split("|")}


def test_textmate_has_exactly_the_languages_words():
    assert words_of("keyword", "storage", "constant") == set(filter(str.isidentifier, LITERALS))
    assert words_of("keyword.other.action") == set(ACTIONS)
    assert words_of("support.function") == set(FUNCTIONS)
    assert words_of("support.type") == {"List", *map(str, SIMPLE)}


def test_textmate_takes_every_token_whole():
    text = (ROOT / "tests/lang/pass/every_action.ge").read_text("utf-8")
    tokens = {token for token in lark_parser().lex(text) if token.type not in ("NAME", "TEXT")}
    for token in tokens | LITERALS:
        first = next(filter(None, (re.match(pattern, token) for pattern in PATTERNS.values())))
        assert first[0] == token


def test_the_manual_has_every_field_and_function():
    for owner, fields in FIELDS.items():
        rows = "".join(re.findall(rf"^\| `{owner}` \|.*", MANUAL, re.MULTILINE))
        assert set(fields) <= set(re.findall(r"\w+", rows)), owner
    assert [name for name in FUNCTIONS if f"`{name}(" not in MANUAL] == []
