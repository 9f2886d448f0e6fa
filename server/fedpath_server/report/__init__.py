"""A model's card: one HTML page that needs nothing else, and its plots."""
