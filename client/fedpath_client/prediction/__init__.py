"""Using a bundle on new slides and patches."""
