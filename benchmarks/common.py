"""Timing, memory measurement, coverage and table formatting for the benchmark scripts."""

import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

RSCRIPT = shutil.which("Rscript")


def parse_replication_count(default):
    """Return the first command-line argument as an integer, or `default` if there is none."""
    return int(sys.argv[1]) if len(sys.argv) > 1 else default


def time_call(function, *args, **kwargs):
    """Return the result of `function(*args, **kwargs)` and its duration in seconds."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def measure_min_times(*jobs, rounds=3):
    """Return each job's minimum time in seconds over `rounds` runs, after one warm-up run.

    The jobs are interleaved, so that changes in system load affect them equally.
    """
    times = [[time_call(job)[1] for job in jobs] for _ in range(rounds + 1)]
    return np.min(times[1:], axis=0)


def measure_peak_megabytes(job):
    """Return the peak memory that NumPy and Python allocate during `job`."""
    tracemalloc.start()
    job()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6


def measure_r_time(setup, call, frame, *, rounds=1, timeout=None):
    """Return the minimum seconds of the R expression `call`, or NaN if R is not installed.

    `setup` runs first and is not timed. Both can read `frame` as ``data``.
    """
    if RSCRIPT is None:
        return np.nan
    with tempfile.TemporaryDirectory() as directory:
        frame.to_csv(Path(directory) / "data.csv", index=False)
        script = f"""
            data <- read.csv("data.csv"); suppressMessages({{ {setup} }})
            time_call <- function() {{ start <- Sys.time(); suppressWarnings({{ {call} }})
                                       as.numeric(Sys.time() - start, units = "secs") }}
            cat("\\n", min(replicate({rounds}, time_call())))"""
        command = [RSCRIPT, "-e", script]
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, check=True, timeout=timeout
        )
    return float(process.stdout.split()[-1])


def compute_coverage(lower, upper, truth):
    """Return 1 where an interval contains `truth`, 0 where it does not, and NaN where it is NaN."""
    return np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))


def is_band_covering(lower, upper, truth):
    """Return whether a band contains `truth` at every point where its limits are not NaN."""
    return not (compute_coverage(lower, upper, truth) == 0).any()


def print_table(headers, rows):
    """Print a Markdown table, flushing after each row."""
    print("\n| " + " | ".join(headers) + " |\n|" + "---|" * len(headers))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def format_duration(seconds):
    """Format `seconds` in s or ms, and NaN as a dash."""
    if np.isnan(seconds):
        return "-"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def format_ratio(numerator, denominator):
    """Format a ratio such as 2.5x or 1,200x, and NaN as a dash."""
    ratio = numerator / denominator
    return "-" if np.isnan(ratio) else f"{ratio:,.{int(ratio < 20)}f}x"


def measure_scaling(jobs, *, rounds):
    """Return table cells: each job's time and peak memory, then the ratio of the last two times."""
    times = measure_min_times(*jobs, rounds=rounds)
    cells = [
        f"{format_duration(seconds)}, {measure_peak_megabytes(job):.0f} MB"
        for seconds, job in zip(times, jobs, strict=True)
    ]
    return [*cells, format_ratio(times[-1], times[-2])]
