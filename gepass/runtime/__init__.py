"""Executes a lowered plan."""

from gepass.runtime.executor import Executor
from gepass.runtime.frame import Observer

__all__ = ["Executor", "Observer"]
