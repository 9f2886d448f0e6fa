"""The generalisation matrix: models against sites and subgroups."""
