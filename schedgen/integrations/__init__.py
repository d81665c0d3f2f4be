"""One module for each framework. Import the one you need: none is loaded here."""
