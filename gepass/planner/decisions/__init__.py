"""How the phases resolve priorities, and log what they decide."""
