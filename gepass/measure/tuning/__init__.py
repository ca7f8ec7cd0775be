"""Searches for the fastest placement, and writes it as rules."""
