"""The rules of `check`, each beside its fixes."""
