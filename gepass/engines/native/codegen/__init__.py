"""Writes a program as LLVM IR, with explicit vectors. Nothing in it comes from a model's text."""

from gepass.engines.native.codegen.loops import module_text, stage_name

__all__ = ["module_text", "stage_name"]
