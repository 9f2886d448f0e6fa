"""Whole-slide file formats, each behind the same interface."""
