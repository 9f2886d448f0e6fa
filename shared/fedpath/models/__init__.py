"""Networks that give two logits, normal and tumour, and their weights."""
