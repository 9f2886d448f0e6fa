"""From a model and pixels to scores, heatmaps and detections.

Scores are logits, tumour minus normal, because probabilities saturate and then tie.
"""
