"""The logger and the callbacks, which also work under plain `spacy train`."""
