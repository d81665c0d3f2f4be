"""Curves, calls, lengths, steering and saved state. Anything here may change."""
