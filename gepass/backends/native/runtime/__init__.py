"""Compiles, caches and calls the generated code."""
