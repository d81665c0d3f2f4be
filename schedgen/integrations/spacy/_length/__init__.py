"""How long a spaCy run is."""
