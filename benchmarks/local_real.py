"""The local model's defaults on real data: rows reported, and Bahadur / bootstrap standard errors.

python benchmarks/local_real.py [pbc.csv]

The pbc data are in R's survival package, whose license does not permit bundling them here.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import print_table

import survquant as sq

# The outcome, terms, level and model options of each data set.
CASES = {
    "gbsg2": ("Surv(np.log(time), cens)", "age + np.log(pnodes) + horTh", 0.25, {}),
    "recid": ("Surv(np.log(durat), cens == 0)", "tserved + age + black", 0.2, {}),
    "mroz": ("hours", "educ + exper + age", 0.75, {"side": "left", "limit": 0}),
    "pbc": ("Surv(np.log(time), status == 2)", "age + np.log(bili) + albumin + sex", 0.25, {}),
}


def compare_standard_errors(name, data):
    outcome, terms, q, options = CASES[name]
    analytic = sq.LocalCensoredQuantReg.from_formula(f"{outcome} ~ {terms}", data, **options).fit(q)
    bootstrap = analytic.bootstrap(200)
    points = data.iloc[:: len(data) // 50]
    quantile_ratios = analytic.get_prediction(points).se / bootstrap.get_prediction(points).se
    derivative_ratios = analytic.average_derivative().bse / bootstrap.average_derivative().bse
    return [
        name,
        f"`{terms}`",
        q,
        f"{analytic.predict().notna().mean():.0%}",
        f"{np.nanmedian(quantile_ratios):.2f}",
        f"{derivative_ratios.min():.2f} to {derivative_ratios.max():.2f}",
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets = [(name, sq.datasets.load(name)) for name in ("gbsg2", "recid", "mroz")]
    datasets += [("pbc", pd.read_csv(path)) for path in sys.argv[1:]]
    headers = ["Data", "Terms", "q", "Rows reported", "Quantile", "Average derivatives"]
    print_table(headers, (compare_standard_errors(name, data) for name, data in datasets))
