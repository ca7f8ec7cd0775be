"""Engines: what each can run, and how it compiles and launches a kernel."""
