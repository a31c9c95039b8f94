import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    """Right-censored times and columns of each dtype, with shuffled row labels."""
    rng = np.random.default_rng(0)
    row_count = 120
    event_time = rng.lognormal(2, 0.5, row_count)
    censoring_time = rng.uniform(2, 25, row_count)
    frame = pd.DataFrame(
        {
            "time": np.minimum(event_time, censoring_time),
            "event": (event_time <= censoring_time).astype(int),
            "age": rng.uniform(20, 70, row_count),
            "visits": rng.integers(1, 30, row_count),
            "income": rng.integers(2_000_000, 7_000_000, row_count),
            "smoker": rng.integers(0, 2, row_count),
            "diabetic": rng.integers(0, 2, row_count),
            "is_urban": rng.random(row_count) < 0.5,
            "arm": rng.choice(list("abc"), row_count),
            "grade": pd.Categorical.from_codes(
                rng.integers(0, 3, row_count), ["low", "mid", "high"], ordered=True
            ),
            "start": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 700, row_count), "D"),
        }
    )
    frame["end"] = frame.start + pd.to_timedelta(frame.visits, "D")
    return frame.sort_values("time")
