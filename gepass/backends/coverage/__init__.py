"""What a differential test against ONNX Runtime has shown of an engine that others wrote.

A node's form is known when planning, so an engine declines a form that is not covered. Its values
are known only at launch, so a launch with values that are not covered goes to ONNX Runtime.
"""
