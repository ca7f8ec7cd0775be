"""Puts ONNX functions in the place of nodes.

`functions` finds or parses one, `folding` makes a body of it for the types at hand, and `splicing`
writes the bodies into a copy of the model.
"""
