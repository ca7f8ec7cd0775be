"""The language server.

`server` speaks the protocol. It has a `project`'s files checked into an `analysis`, from which
`completion`, `hover`, `fixes` and `rename` answer in spans. A `worker` process reads the graph.
"""
