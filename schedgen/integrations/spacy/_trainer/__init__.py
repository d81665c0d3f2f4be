"""Our training loop, with its batches, its state and its folder."""
