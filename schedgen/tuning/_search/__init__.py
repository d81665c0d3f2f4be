"""The search of `tune`, whether trials or time end it."""
