"""The gate: a candidate is promoted only on evidence from sites that never trained it."""
