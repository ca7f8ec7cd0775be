"""Runs checked rules on a plan, as far as their matches."""
