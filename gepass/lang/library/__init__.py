"""What expressions are made of: types, fields, operators and built-in functions."""
