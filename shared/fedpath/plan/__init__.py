"""A plan: everything about a training run and its gate, as data."""
