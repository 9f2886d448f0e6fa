"""A training run: from a base model, through rounds of federated averaging, to a candidate."""
