"""`server compare`: variants of a plan and its baselines, ranked on validation alone."""
