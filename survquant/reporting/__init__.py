"""Rendering of messages, summaries and plots."""
