"""Private: curves, streaming, validation, saved state and files. Anything here may change."""
