"""From placed nodes and scopes to kernels, with their events and copies."""
