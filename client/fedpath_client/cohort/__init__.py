"""A site's cases: the manifest, and the split into training, validation and test patients."""
