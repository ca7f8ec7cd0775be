"""Graph files, read and written."""
