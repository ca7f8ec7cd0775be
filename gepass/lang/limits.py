"""What a rule file may ask for. docs/language.md states each of these."""

FILE_BYTES = 1024 * 1024
TABLE_BYTES = 4 * 1024 * 1024
TABLE_TITLE_LINES = 100
"""The lines of an op table in which its header is looked for."""
IMPORT_DEPTH = 32
NESTING = 100
"""Levels of one expression, with those of the `def`s and `let`s that it uses."""
TYPE_NESTING = 8
PATTERN_NAMES = 32
SYNTAX_ERRORS = 20
ERRORS = 100
INT_BITS = 256
REGEX_LENGTH = 2000
REGEX_REPEATS = 10_000
"""The product of a regular expression's nested `{n}` counts, which its compiler writes out."""
REGEX_SECONDS = 1.0
VALUE_ELEMENTS = 4096
"""A larger constant's `.value` is unknown, so that no rule loads weights."""
EXPANSION_DEPTH = 16
"""Rounds of rewriting. Exporters make a function of each module, so those nest deeply."""


def rewritten_nodes(nodes: int) -> int:
    """The nodes of a model as it was read, and all that rewriting makes."""
    return 100_000 + 50 * nodes


def steps(nodes: int) -> int:
    """The work for one candidate. A step is about one operator, list item or character."""
    return 2_000_000 + 500 * nodes


def candidates(nodes: int) -> int:
    """The ways in which one pattern, or a part of it, may fit a graph."""
    return 500_000 + 10 * nodes


def targets(nodes: int) -> int:
    """The items of the lists that one rule's matches act on, added up."""
    return 5_000_000 + 50 * nodes
