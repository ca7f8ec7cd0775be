"""Applies the rules to a graph, and so makes a plan."""
