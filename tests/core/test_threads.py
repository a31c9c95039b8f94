"""The threads that share the rows of one fit."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import survquant as sq
from survquant.core.threads import map_blocks, run_blocks, use_threads

LARGE_SIZE = 10**7


def get_blas_thread_counts():
    return {item["num_threads"] for item in threadpool_info() if item["user_api"] == "blas"}


def collect_thread_ids(value_count=LARGE_SIZE):
    thread_ids = set()

    def record_thread(_):
        thread_ids.add(threading.get_ident())
        time.sleep(0.005)

    with use_threads(value_count):
        run_blocks(record_thread, range(20))
    return thread_ids


pytestmark = pytest.mark.skipif(not get_blas_thread_counts(), reason="needs a BLAS thread limit")


def test_threads_replace_those_of_blas():
    with threadpool_limits(3):
        assert len(collect_thread_ids()) == 3
        assert len(collect_thread_ids(100)) == 1
        with use_threads(LARGE_SIZE):
            assert get_blas_thread_counts() == {1}
            assert list(map_blocks(abs, range(0, -50, -1))) == list(range(50))
        assert get_blas_thread_counts() == {3}
    with threadpool_limits(1):
        assert collect_thread_ids() == {threading.get_ident()}


def test_exception_stops_the_remaining_blocks():
    finished = []

    def fail_on_main_thread(block):
        time.sleep(0.002)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        finished.append(block)

    with threadpool_limits(2), use_threads(LARGE_SIZE):
        with pytest.raises(KeyboardInterrupt):
            run_blocks(fail_on_main_thread, range(1000))
        time.sleep(0.02)
        count = len(finished)
        time.sleep(0.02)
    assert len(finished) == count < 1000


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_starts_its_own_threads():
    def run_child():
        with use_threads(LARGE_SIZE):
            assert list(map_blocks(abs, [-1, -2])) == [1, 2]

    with threadpool_limits(2):
        collect_thread_ids()
        child = multiprocessing.get_context("fork").Process(target=run_child, daemon=True)
        child.start()
        child.join(30)
    assert child.exitcode == 0


def test_thread_that_outlives_the_main_thread_completes_its_blocks():
    script = f"""
import threading
from threadpoolctl import threadpool_limits
from survquant.core.threads import map_blocks, run_blocks, use_threads

def print_totals():
    threading.main_thread().join()
    finished = []
    with threadpool_limits(2), use_threads({LARGE_SIZE}):
        run_blocks(finished.append, range(20))
        print(sum(finished), sum(map_blocks(abs, range(-20, 0))))

threading.Thread(target=print_totals).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60).split() == [
        b"190",
        b"210",
    ]


def test_results_do_not_depend_on_the_thread_count():
    data = sq.datasets.simulate_linear(40_000, 30)

    def compute_results(thread_count):
        with threadpool_limits(thread_count):
            results = sq.CensoredQuantReg(data.endog, data.exog, data.status).fit([0.1, 0.4])
            return results.params, results.bse, results.bootstrap(2).bse

    np.testing.assert_array_equal(compute_results(3), compute_results(1))
