"""The parts of `Scheduler`, and what the trainers that are built on torch have in common."""
