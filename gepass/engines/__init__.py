"""Engines: what each can run, and how it compiles and launches a kernel."""

MAX_THREADS = 1024
