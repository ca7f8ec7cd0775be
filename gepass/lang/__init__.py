"""The rule language.

Text is parsed (`syntax`), checked (`check`) into a `program`, and run on a plan (`eval`), which
gives the `actions` that the planner applies.
"""
