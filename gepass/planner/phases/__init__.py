"""A module per phase of the language, each of which adds its decisions to the plan."""
