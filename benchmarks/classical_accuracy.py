"""Differences from the estimates of R's crq, which are stored in tests/reference/crq.json.

python benchmarks/classical_accuracy.py
"""

import json
import warnings
from pathlib import Path

import numpy as np
from common import print_table

import survquant as sq

REFERENCE_PATH = Path(__file__).parents[1] / "tests" / "reference" / "crq.json"


def build_model(case):
    data = sq.datasets.load(case["data"])
    if "follow" in data:
        data["log_follow"] = np.log(data.follow)
    return sq.CensoredQuantReg.from_formula(case["formula"], data, **case["options"])


def compare_process(case):
    """Return the maximum differences in R's standard errors, and the median ratio of those."""
    exact = build_model(case).fit(case["q"], method="peng-huang")
    smoothed = build_model(case).fit(case["q"], method="smooth")
    max_differences = [
        np.abs((results.params.to_numpy().T - case["params"]) / case["bse"]).max()
        for results in (exact, smoothed)
    ]
    se_ratio = np.median(exact.bse.to_numpy().T / case["bse"])
    cells = [f"{value:.2f}" for value in (*max_differences, se_ratio)]
    return case["data"], ", ".join(map(str, case["q"])), *cells


def compare_powell(case):
    """Return the ratio of Powell's minimized loss to R's at each level."""
    results = build_model(case).fit(case["q"], method="powell")
    levels = np.array(case["q"])
    residuals = np.transpose(
        [results.model.endog - results.at(q).predict(scale="observed") for q in levels]
    )
    loss_ratios = (residuals * (levels - (residuals < 0))).sum(axis=0) / case["loss"]
    cell = ", ".join(f"{ratio:.5f}" for ratio in loss_ratios)
    return case["data"], ", ".join(map(str, case["q"])), cell


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    reference = json.loads(REFERENCE_PATH.read_text())
    headers = ["Data", "Levels", "Peng-Huang", "Smoothed", "Standard errors / R's"]
    print_table(headers, map(compare_process, reference["peng_huang"]))
    print_table(["Data", "Levels", "Powell's loss / R's"], map(compare_powell, reference["powell"]))
