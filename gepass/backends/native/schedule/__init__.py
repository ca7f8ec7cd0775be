"""From primitives to loop nests, and a table of their sizes and strides."""
