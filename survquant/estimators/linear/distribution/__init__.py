"""The whole conditional distribution that a linear fit identifies."""
