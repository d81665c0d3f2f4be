"""One module for each host. Import the one you need: none is loaded here."""
