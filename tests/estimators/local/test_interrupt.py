"""Compiled loops over windows run signal handlers, and leave their results objects usable."""

import signal

import numpy as np
import pytest

import survquant as sq
from survquant.survival import kaplan_meier


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_signal_stops_the_loop_over_windows(rng, monkeypatch):
    x = rng.random(100_000)
    results = sq.ConditionalKaplanMeier(x + rng.random(len(x)), x).fit(span=1)
    expected = results.predict([0.5])
    fill_survival_curves = kaplan_meier.fill_survival_curves
    outputs = []

    def fill_with_timer(**arguments):
        outputs.append(arguments["quantiles"])
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        fill_survival_curves(**arguments)

    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(kaplan_meier, "fill_survival_curves", fill_with_timer)
            results.predict()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert np.isnan(outputs[0]).mean() > 0.5  # the windows that were not processed
    np.testing.assert_array_equal(results.predict([0.5]), expected)
