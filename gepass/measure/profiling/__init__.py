"""Where a plan's time goes: by kernel, and by node inside each kernel."""
