"""Super kernels on a GE graph, which brings its own order, streams and events."""
