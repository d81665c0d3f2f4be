"""What a spaCy config says. Nothing here imports spaCy."""
