"""The rule language.

Text becomes a syntax tree (`parser`, `modules`), then checked terms and rules (`program`), then
closures that run on a plan (`interpreter`).
"""
