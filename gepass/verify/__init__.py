"""Checks a plan, and the values that it gives, without help from the passes that made it."""

from gepass.verify.legality import check_plan
from gepass.verify.outputs import Verdict, verify_values
from gepass.verify.samples import blaming_samples, sample_inputs

__all__ = ["Verdict", "blaming_samples", "check_plan", "sample_inputs", "verify_values"]
