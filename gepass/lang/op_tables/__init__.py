"""Op tables: the `ops` file of an engine, read, checked, and held against nodes."""
