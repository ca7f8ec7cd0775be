"""Where the grammar and the shipped rules lie: inside a wheel's package, beside a checkout's."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

GRAMMAR_FOLDER = _ROOT / "grammar"
RULES_FOLDER = _ROOT / "rules"


def default_rules() -> list[Path]:
    return sorted(RULES_FOLDER.glob("*.ge"))
