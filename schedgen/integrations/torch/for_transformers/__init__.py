"""What a `Scheduler` does under the trainer of Transformers, once that has been found."""
