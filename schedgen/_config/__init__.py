"""Config text: reading, finding values, writing and editing."""
