"""Where the grammar, rules and reference lie: inside a wheel's package, beside a checkout's."""

import os
from pathlib import Path

from gepass.support.diagnostics import InputError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

GRAMMAR_FOLDER = _ROOT / "grammar"
RULES_FOLDER = _ROOT / "rules"
LANGUAGE_REFERENCE = _ROOT / "docs" / "language.md"
PREFIX = "gepass:"


def default_rules() -> list[Path]:
    return sorted(RULES_FOLDER.glob("*.ge"))


def rule_files() -> dict[str, Path]:
    """By the names that import them."""
    return {PREFIX + p.relative_to(RULES_FOLDER).as_posix(): p for p in RULES_FOLDER.rglob("*.ge")}


def resolve(name: str) -> Path:
    """The shipped file for a name such as `gepass:host_shapes.ge`. Any other name is a path."""
    if not name.startswith(PREFIX):
        return Path(name)
    files = rule_files()
    if name not in files:
        raise InputError(f"there is no shipped file `{name}`", hint=did_you_mean(name, files))
    return files[name]


def resolve_argument(path: Path) -> Path:
    """As `resolve`, for the command line and callers. A file that really has the name wins."""
    return path if os.path.lexists(path) else resolve(path.as_posix())
