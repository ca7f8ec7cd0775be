"""What every layer needs: diagnostics, files, the disk cache and the shipped data."""
