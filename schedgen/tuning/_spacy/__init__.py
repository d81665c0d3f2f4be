"""A spaCy config as a job for the range test and the search."""
