import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pytest

import survquant as sq
from survquant.core.parallel import run_tasks


def count_threads(n_jobs=None):
    def get_thread_id():
        time.sleep(0.02)
        return threading.get_ident()

    return len(set(run_tasks([get_thread_id] * 12, n_jobs, "")))


def test_worker_count_comes_from_argument_then_config_then_core_count():
    with joblib.parallel_config(n_jobs=1):
        assert count_threads() == 1
        assert count_threads(n_jobs=2) == 2
    with joblib.parallel_config(n_jobs=3):
        assert count_threads() == 3
    assert (count_threads() > 1) == (joblib.cpu_count() > 1)


def test_multiprocessing_backend_gives_the_same_draws(gbsg2):
    results = sq.CensoredQuantReg.from_formula("Surv(time, cens) ~ age", gbsg2).fit(0.2)
    expected = results.bootstrap(200).draws
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        np.testing.assert_allclose(results.bootstrap(200).draws, expected, rtol=1e-6)


INTERRUPTED_SCRIPT = """
import signal
import sys
import numpy as np
import survquant as sq

signal.signal(signal.SIGINT, signal.default_int_handler)
# Python discards an interrupt that arrives in a finalizer, so another one is requested.
sys.unraisablehook = lambda _: print("discarded", flush=True)
rng = np.random.default_rng(0)
exog = np.c_[np.ones(1000), rng.normal(size=(1000, 8))]
model = sq.CensoredQuantReg(np.minimum(exog[:, 1] + rng.normal(size=1000), 1), exog, limit=1)
for compute in (
    lambda: model.fit(method="peng-huang").bse,
    lambda: model.fit(method="powell").bse,
    lambda: model.fit().bootstrap(50, n_jobs=1).bse,
    lambda: model.fit().bootstrap(200, n_jobs=2).bse,
    lambda: model.fit_regularized(alpha=0.01).params,
):
    expected = compute()
    for _ in range(3):
        try:
            print("started", flush=True)
            while True:
                compute()
        except KeyboardInterrupt:
            np.testing.assert_allclose(compute(), expected, rtol=1e-5)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_sigint_raises_keyboard_interrupt_and_leaves_the_model_usable():
    command = [sys.executable, "-c", INTERRUPTED_SCRIPT]
    interrupt_count = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            interrupt_count += line == "started\n"
    assert (process.returncode, interrupt_count) == (0, 15)
