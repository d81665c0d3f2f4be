"""A config's schedules, and their values over the run."""
