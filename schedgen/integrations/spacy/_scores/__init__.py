"""A pipeline's scores in a form that can be resampled, and the noise of a difference."""
