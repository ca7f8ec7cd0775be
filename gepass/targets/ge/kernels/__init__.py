"""Super kernels on a GE graph, which brings its own order, streams and events."""

from gepass.targets.ge.kernels.form import form_kernels
from gepass.targets.ge.kernels.marks import marked_scopes

__all__ = ["form_kernels", "marked_scopes"]
