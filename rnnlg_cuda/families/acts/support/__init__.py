"""What a corpus supports: its own sentences, safe changes to them, and a test of a model's new ones."""
