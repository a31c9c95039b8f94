"""The header fields that count each kind of row."""

import math

from survquant.data.sample import SampleInfo


def build_outcome_fields(info: SampleInfo) -> dict[str, str]:
    """Return the numbers of rows used, dropped and censored, and the outcome's options."""
    outcome = info.outcome
    fields = {"No. observations": f"{info.row_count:,}"}
    if info.collapsed_row_count is not None:
        fields["Frequency-weighted rows"] = f"{info.collapsed_row_count:,}"
    fields["Rows dropped"] = f"{info.dropped_row_count:,}"
    dropped_counts = {
        "  exit <= entry": outcome.before_entry_count,
        "  exit <= landmark": outcome.before_landmark_count,
        "  both bounds open": outcome.unbounded_count,
    }
    fields |= {label: f"{count:,}" for label, count in dropped_counts.items() if count}
    if info.open_bound_counts is None:
        fields |= _build_event_fields(info)
    else:
        fields |= _build_interval_fields(info, *info.open_bound_counts)
    if isinstance(limit := info.common_limit, tuple):
        fields["Limits"] = f"{limit[0]:.6g}, {limit[1]:.6g}"
    elif info.has_limit:
        label = "Limit" if info.open_bound_counts is None else "Limits"
        fields[label] = "per row" if limit is None else f"{limit:.6g}"
    if outcome.landmark is not None:
        fields["Landmark"] = f"{outcome.landmark:.6g}"
    if (entry := info.earliest_entry) is not None:
        start = "origin" if outcome.landmark is None else "landmark"
        fields["Late entries"] = f"{info.late_entry_count:,}"
        fields["Earliest entry"] = f"{entry:.6g}" if math.isfinite(entry) else start
    return fields


def _build_event_fields(info: SampleInfo) -> dict[str, str]:
    outcome = info.outcome
    uncensored_count = info.event_count + sum(outcome.competing_counts.values())
    censored = f"{1 - uncensored_count / info.row_count:.1%} ({info.side})"
    if uncensored_count == info.row_count:
        censored = "none (uncensored data)"
    if outcome.cause is None:
        return {"Events (uncensored)": f"{info.event_count:,}", "Censored": censored}
    return {
        "Cause of interest": outcome.cause,
        "Events of that cause": f"{info.event_count:,}",
        **{f"Competing ({code})": f"{n:,}" for code, n in outcome.competing_counts.items()},
        "Censored": f"{info.row_count - uncensored_count:,}",
    }


def _build_interval_fields(info: SampleInfo, left_count: int, right_count: int) -> dict[str, str]:
    if info.has_limit:
        counts = {
            "Uncensored": info.event_count,
            "At the lower limit": left_count,
            "At the upper limit": right_count,
        }
    else:
        counts = {
            "Exact": info.event_count,
            "Left-censored": left_count,
            "Right-censored": right_count,
            "Interval-censored": info.row_count - info.event_count - left_count - right_count,
        }
    return {label: f"{count:,}" for label, count in counts.items()}
