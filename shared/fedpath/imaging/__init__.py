"""Slides, patches and outlines. Geometry is in level-0 pixels, and sizes are in µm."""
