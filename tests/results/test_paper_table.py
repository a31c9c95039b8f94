"""The content of `make_table`, and the escaping of names in each format."""

import csv
import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.iolib.summary2 import summary_col

import survquant as sq
from survquant.reporting.tables import format_decimals

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
FORMULA = "Surv(np.log(time), cens) ~ horTh + tgrade + age"
NAMES = ["<b>a</b> & co", 'x, "y"^2_{%}', "=cmd()", "$\\frac$", "(a)\n[b]", "-1+1", "@A1"]


@pytest.fixture
def model(gbsg2):
    return sq.CensoredQuantReg.from_formula(FORMULA, gbsg2, groups=gbsg2.index // 7)


@pytest.fixture
def escaped_table():
    frame = pd.DataFrame({"term": NAMES, "estimate": -2e-9, "se": 1e-9, "pvalue": 0.04})
    return sq.make_table([frame] * len(NAMES), names=NAMES)


def get_rows(table):
    return {label: cells for label, *cells in table.body + table.footer if label}


def test_table_has_a_column_for_each_level(model):
    single = model.fit(0.25)
    several = model.fit([0.1, 0.95])
    table = sq.make_table([single, several, single.average_derivative()], 4, names=["a", "b", "c"])
    rows = get_rows(table)
    assert table.header == [["", "a", "b", "b", "c"]]
    assert rows["Quantile"] == ["0.25", "0.1", "0.95", "0.25"]
    assert [rows[label][1] for label in ("Observations", "Events", "Clusters")] == [
        "686",
        "299",
        "98",
    ]
    assert rows["Estimate"] == [*["Coefficient"] * 3, "Average derivative"]
    assert rows["Intercept"][0] == f"{single.params['Intercept']:.4f}***"
    assert rows["Intercept"][2:] == ["not identified", ""]
    assert table.body[1][2] == f"({several.bse[0.1]['Intercept']:.4f})"


def test_stars_agree_with_summaries(model):
    several = model.fit([0.1, 0.25])
    table = sq.make_table(several)
    summary = several.summary()
    expected = [[cell.count("*") for cell in row] for row in summary.tables[0].to_numpy()]
    actual = [[cell.count("*") for cell in row[1:]] for row in table.body]
    assert actual == expected[: len(actual)]
    assert table.notes[0] == summary.notes[0]


@pytest.mark.parametrize(
    ("stars", "expected"), [((0.01, 0.1, 0.05), "**"), (True, "*"), (False, ""), (None, "")]
)
def test_stars_follow_the_thresholds(stars, expected):
    frame = pd.DataFrame({"term": ["x"], "estimate": 1.0, "se": 0.5, "pvalue": 0.04})
    table = sq.make_table(frame, stars=stars)
    assert table.body == [["x", f"1.000{expected}"], ["", "(0.500)"]]
    assert ("* p < 0.1, ** p < 0.05, *** p < 0.01" in table.notes[0]) == (expected == "**")


def test_result_needs_only_a_summary_frame():
    class ExternalResults:
        def summary_frame(self):
            return pd.DataFrame({"q": [0.2, 0.8], "term": "x", "estimate": 1, "se": [2, np.nan]})

    table = sq.make_table({"External": ExternalResults()})
    assert table.body == [["x", "1.000", "1.000"], ["", "(2.000)", "(n/a)"]]
    assert table.footer == [["Quantile", "0.2", "0.8"]]


def test_penalized_zeros_differ_from_unidentified_levels(model):
    penalized = model.fit_regularized([0.25, 0.95], alpha=0.04)
    table = sq.make_table([penalized, model.fit(0.25), penalized.refit(0.25)])
    assert penalized.params[0.25]["age"] == 0
    assert get_rows(table)["age"][:2] == [".", "not identified"]
    assert "In column 4, p-values are adjusted" in table.notes[-1]
    assert "age" not in get_rows(sq.make_table(penalized))


def test_keep_orders_rows_and_expands_factors(model):
    table = sq.make_table(
        model.fit(0.25), keep=["age", "tgrade"], drop="tgrade[T.II]", names={"age": "Age"}
    )
    assert [row[0] for row in table.body] == ["Age", "", "tgrade[T.III]", ""]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["agee"]}, "keep has the unknown term 'agee'"),
        ({"names": {"agee": "Age"}}, "names has the unknown term"),
        ({"keep": "age", "drop": "age"}, "no rows"),
        ({"names": ["a", "b"]}, "one heading for each result"),
        ({"stars": (5, 1)}, "between 0 and 1"),
        ({"digits": -1}, "digits must be"),
        ({"results": []}, "empty"),
        ({"results": ["text"]}, "does not support this str"),
    ],
)
def test_invalid_arguments_are_rejected(model, options, message):
    with pytest.raises(ValueError, match=message):
        sq.make_table(**{"results": model.fit(0.25)} | options)


@given(st.floats(1e-200, 1e200), st.sampled_from([-1, 1]), st.integers(0, 6))
def test_nonzero_numbers_never_print_as_zero(magnitude, sign, digits):
    assert 0.49 < float(format_decimals(sign * magnitude, digits)) / (sign * magnitude) < 2.01


def test_small_numbers_get_two_significant_digits():
    values = [0.0, -0.000312, 0.0012, 4.4e-7]
    expected = ["0.000", "-0.00031", "0.001", "4.4e-07"]
    assert [format_decimals(value, 3) for value in values] == expected


def test_html_escapes_names(escaped_table):
    document = ElementTree.fromstring(f"<div>{escaped_table._repr_html_()}</div>")
    for section in ("thead", "tbody"):
        cells = document.find(f"table/{section}").iter("th")
        assert [text for cell in cells if (text := "".join(cell.itertext()))] == NAMES


def test_latex_escapes_names_and_typesets_numbers(escaped_table):
    text = escaped_table.as_latex()
    assert text.count(r"\$\textbackslash{}frac\$") == 2
    assert "\n(a) {[}b{]} & " in text
    assert r"$-2.0 \times 10^{-9}{}^{*}$" in text


def test_csv_escapes_formulas_but_not_numbers(escaped_table):
    rows = list(csv.reader(io.StringIO(escaped_table.as_csv())))
    expected = ["'" + name if name[0] in "=-@" else name for name in NAMES]
    assert rows[0][1:] == [row[0] for row in rows[1:-1:2]] == expected
    assert rows[1][1] == "-2.0e-09*"
    assert len(set(map(len, rows))) == 1


def test_summary_col_accepts_effects_and_differences(model):
    several = model.fit([0.1, 0.25])
    results = [several.average_derivative().at(0.1), several.compare_levels(0.25, 0.1)]
    text = str(summary_col(results, info_dict={"N": lambda item: item.nobs}))
    assert all(f"{item.params['age']:.4f}" in text for item in results)
    assert "686" in text


def test_intervals_replace_standard_errors(model):
    results = model.fit([0.1, 0.25])
    table = sq.make_table(results, keep="horTh", exponentiate=True, intervals=True, alpha=0.1)
    limits = [np.exp(results.at(q).conf_int(0.1).loc["horTh[T.yes]"]) for q in results.q]
    assert table.body[1] == ["", *(f"[{lower:.3f}, {upper:.3f}]" for lower, upper in limits)]
    assert table.notes[0].startswith("90% confidence intervals in brackets. * p < 0.05")
    assert "Standard errors" not in " ".join(table.notes)


def test_intervals_of_frames():
    frame = pd.DataFrame(
        {"term": ["a", "b"], "estimate": 1, "se": 1, "ci_lower": [-1, np.nan], "ci_upper": 3}
    )
    table = sq.make_table(frame, digits=1, intervals=True)
    assert [row[1] for row in table.body] == ["1.0", "[-1.0, 3.0]", "1.0", "(n/a)"]
    assert " & {[}$-1.0$, $3.0${]} " in table.as_latex()
    assert table.notes[-1] == "(n/a): no valid interval."


def test_first_stage_has_the_mean_and_quantiles_of_each_endogenous_variable():
    data = sq.datasets.load("mroz")
    formula = "hours ~ age + [nwifeinc + educ ~ huswage + motheduc]"
    results = sq.CensoredQuantReg.from_formula(formula, data, side="left", limit=0).fit(0.75)
    rows = get_rows(sq.make_table(results.first_stage))
    assert rows["Outcome"] == ["nwifeinc"] * 6 + ["educ"] * 6
    assert rows["Quantile"] == ["mean", "0.1", "0.25", "0.5", "0.75", "0.9"] * 2
    design = np.c_[np.ones(len(data)), data[["age", "huswage", "motheduc"]]]
    assert rows["motheduc"][6] == f"{np.linalg.lstsq(design, data.educ)[0][3]:.3f}***"
    assert rows["First-stage F"][6] == f"{results.first_stage.diagnostics.f_statistic['educ']:.1f}"
