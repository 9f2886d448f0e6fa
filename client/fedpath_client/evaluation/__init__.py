"""Measuring models, or another system's detections, on a site's labelled cases."""
