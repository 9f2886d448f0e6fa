"""Mammograms: their tags, their pixels, and how well two readers agree on them."""
