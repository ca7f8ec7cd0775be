"""`gepass run --verify`, in this process."""

from click.testing import CliRunner

from gepass.cli import gepass
from gepass.support.diagnostics import GepassError


def verification_error(model, *rule_files):
    """None if the model verifies. Its inputs are in the `.npz` beside it, or else are made up."""
    inputs = model.with_suffix(".npz")
    arguments = [*rule_files, model, *(["--inputs", inputs] if inputs.exists() else [])]
    result = CliRunner().invoke(gepass, ["run", *map(str, arguments), "--verify", "--threads=1"])
    if result.exit_code == 0:
        return None
    error = result.exception
    return " ".join((str(error) if isinstance(error, GepassError) else repr(error)).split())
