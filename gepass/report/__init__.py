"""A plan, told to people and programs: terminal, JSON, HTML, explanations and differences."""
