"""The default method: the smoothed process, unless its assumption fails at a level."""
