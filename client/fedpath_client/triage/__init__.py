"""Sorting predicted slides into those that are ready to report and those that need review."""
