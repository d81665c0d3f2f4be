"""Our trainer for spaCy."""
