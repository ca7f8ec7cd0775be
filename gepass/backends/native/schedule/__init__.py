"""Gives fusion's groups their loops, blocks and buffers, and writes a table of the sizes."""
