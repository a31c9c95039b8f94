"""Agreement with R's quantreg, whose output make_reference.R stored in crq.json."""

import json
from pathlib import Path

import numpy as np
import pytest

import survquant as sq

REFERENCE = json.loads(Path(__file__).with_name("crq.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")


def parametrize_cases(section):
    return pytest.mark.parametrize("case", REFERENCE[section], ids=lambda case: case["data"])


def build_model(case):
    data = sq.datasets.load(case["data"])
    if "follow" in data:
        data["log_follow"] = np.log(data.follow)
    return sq.CensoredQuantReg.from_formula(case["formula"], data, **case["options"])


def compute_z_differences(results, case):
    """Return (terms, levels) absolute differences from R, in its bootstrap standard errors."""
    differences = np.abs(results.params.to_numpy() - np.transpose(case["params"]))
    return differences / np.transpose(case["bse"])


@parametrize_cases("peng_huang")
def test_peng_huang_matches_crq_on_default_grid(case):
    results = build_model(case).fit(case["q"], method="peng-huang")
    assert compute_z_differences(results, case).max() < 0.1


@parametrize_cases("peng_huang_coarse")
def test_peng_huang_matches_crq_on_coarse_grid(case):
    results = build_model(case).fit(
        case["q"], method="peng-huang", grid=np.arange(1, 20) * case["step"]
    )
    differences = np.abs(results.params.to_numpy().T - case["params"])
    # After the first step, crq gives an event with a zero residual an at-risk fraction of 0 or 1.
    assert differences[-1 if case["options"] else 0].max() < 1e-6
    assert (differences / results.bse.to_numpy().T).max() < 0.5


@parametrize_cases("peng_huang")
def test_smoothed_process_approximates_crq(case):
    results = build_model(case).fit(case["q"], method="smooth")
    assert compute_z_differences(results, case).max() < 0.75


@parametrize_cases("peng_huang")
def test_standard_errors_approximate_crq_bootstrap(case):
    results = build_model(case).fit(case["q"], method="peng-huang")
    assert 0.8 < np.median(results.bse.to_numpy() / np.transpose(case["bse"])) < 1.25


@parametrize_cases("powell")
def test_powell_loss_does_not_exceed_crq_loss(case):
    results = build_model(case).fit(case["q"], method="powell")
    for q, loss in zip(case["q"], case["loss"], strict=True):
        residuals = results.model.sample.endog - results.at(q).predict(scale="observed")
        assert 0.99 * loss < residuals @ (q - (residuals < 0)) <= loss * (1 + 1e-9)


@parametrize_cases("rq")
def test_uncensored_fit_matches_rq(case):
    results = build_model(case).fit(case["q"], method="peng-huang")
    np.testing.assert_allclose(results.params.T, case["params"], rtol=1e-9)
