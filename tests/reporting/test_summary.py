"""Escaping of user-supplied names, and the width of summaries."""

import csv
import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import survquant as sq
from survquant.reporting.tables import format_number

NAMES = ["<b>a</b> & co", 'x, "y"^2_{%}', "=cmd()", "$\\frac$", "_" + "long" * 30]


@pytest.fixture(params=[0.5, np.arange(2, 14) / 20])
def results(request, rng):
    exog = pd.DataFrame(rng.standard_normal((300, 5)) * [1e-9, 1, 1e9, 1, 1], columns=NAMES)
    y = pd.Series(rng.standard_normal(300), name="$y^$ <i>")
    return sq.CensoredQuantReg(y, exog.assign(const=1)).fit(request.param)


def test_text_respects_maximum_line_width(results):
    assert max(map(len, results.summary().as_text().splitlines())) <= 78


def test_html_escapes_names(results):
    document = ElementTree.fromstring(f"<div>{results.summary().as_html()}</div>")
    assert set(NAMES) <= {"".join(cell.itertext()) for cell in document.iter("th")}


def test_latex_escapes_names(results):
    text = results.summary().as_latex()
    assert r"\textasciicircum{}2\_\{\%\}" in text
    assert r"\textless{}b\textgreater{}a" in text
    assert r"\$\textbackslash{}frac\$" in text


def test_csv_quotes_names_and_escapes_formulas(results):
    labels = {row[0] for row in csv.reader(io.StringIO(results.summary().as_csv()))}
    assert {NAMES[1], "'=cmd()"} <= labels


def test_plot_escapes_mathtext_in_names(results):
    figure = results.plot(NAMES[3])
    figure.savefig(io.BytesIO())  # raises if the name is parsed as mathtext
    texts = [figure.axes[0].title, *figure.axes[0].get_yticklabels()]
    assert r"\$\frac\$" in [text.get_text() for text in texts]


@given(st.floats(1e-200, 1e200), st.sampled_from([-1, 1]))
def test_format_number_bounds_width_and_relative_error(magnitude, sign):
    text = format_number(sign * magnitude)
    assert len(text) <= 10
    assert float(text) == pytest.approx(sign * magnitude, rel=0.05, abs=0)
