"""Where the grammar and the shipped rules lie: inside a wheel's package, beside a checkout's."""

from pathlib import Path

from gepass.diagnostics import InputError, did_you_mean

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

GRAMMAR_FOLDER = _ROOT / "grammar"
RULES_FOLDER = _ROOT / "rules"
PREFIX = "gepass:"


def default_rules() -> list[Path]:
    return sorted(RULES_FOLDER.glob("*.ge"))


def resolve(name: str) -> Path:
    """The shipped file for a name such as `gepass:host_shapes.ge`. Any other name is a path."""
    if not name.startswith(PREFIX):
        return Path(name)
    files = {PREFIX + p.relative_to(RULES_FOLDER).as_posix(): p for p in RULES_FOLDER.rglob("*.ge")}
    if name not in files:
        raise InputError(f"there is no shipped file `{name}`", hint=did_you_mean(name, files))
    return files[name]
