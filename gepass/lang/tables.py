"""The parser's tables."""

from functools import cache

from lark import Lark

from gepass.shipped import GRAMMAR_FOLDER


@cache
def lark_parser() -> Lark:
    grammar = (GRAMMAR_FOLDER / "gepass.lark").read_text(encoding="utf-8")
    starts = ["file", "query", "pattern_query"]
    return Lark(grammar, parser="lalr", lexer="basic", start=starts, propagate_positions=True)
