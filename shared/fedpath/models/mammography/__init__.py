"""The four networks for mammograms. Each has its own loss, stages and saliency."""
