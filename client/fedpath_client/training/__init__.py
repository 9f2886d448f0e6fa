"""One round of local training: draw samples, load and augment them, fine-tune."""
