"""A run in any framework: its limits and its clock, its folder and requests, and its history."""
