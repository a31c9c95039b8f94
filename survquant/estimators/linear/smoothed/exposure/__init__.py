"""The smoothed process under delayed entry and competing risks."""
