"""The smoothed process with a fixed effect for each unit at each level."""
