"""The pathologist's page, the marks made in it, and what they mean for training."""
