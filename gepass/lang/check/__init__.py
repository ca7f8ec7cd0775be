"""From a syntax tree to checked terms, rules and settings."""
