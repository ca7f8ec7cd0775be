"""Super kernels on a GE graph, which brings its own order, streams and events."""

from gepass.passes.ge.form import form_kernels
from gepass.passes.ge.marks import marked_scopes

__all__ = ["form_kernels", "marked_scopes"]
