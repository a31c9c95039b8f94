"""The labeled results that users receive."""
