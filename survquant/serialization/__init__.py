"""The encoder and decoder of each result class."""
