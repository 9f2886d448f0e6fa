"""Pathologists' outlines: ASAP, ImageScope and QuPath in; ASAP and QuPath out."""
