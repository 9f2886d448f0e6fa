"""`server demo`: five generated hospitals, from training to a prediction."""
