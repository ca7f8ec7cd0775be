"""Measuring a plan: benchmarks, profiles, and the search for a better policy."""
