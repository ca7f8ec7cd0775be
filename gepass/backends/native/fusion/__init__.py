"""Decides what goes through memory, and inlines all else into the bodies of loops."""
