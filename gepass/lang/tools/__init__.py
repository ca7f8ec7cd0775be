"""What works on rule files besides a run: the formatter, queries and tests."""
