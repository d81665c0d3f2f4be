"""An optimizer's parameter groups: which schedule sets which number, and writing it there."""
