"""What decides when a run is steered: its budget, and the requests in its folder."""
