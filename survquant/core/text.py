"""Formatting of values in messages."""

from collections.abc import Iterable


def format_list(items: Iterable[object], max_items: int = 6) -> str:
    """Join the first `max_items` items with commas, and state how many are omitted."""
    texts = [f"{item:g}" if isinstance(item, float) else str(item) for item in items]
    omitted = f" and {len(texts) - max_items} more" if len(texts) > max_items else ""
    return ", ".join(texts[:max_items]) + omitted
