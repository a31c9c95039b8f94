"""Rendering and emission of diagnostics."""

import warnings

import numpy as np
import pytest
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import survquant as sq
from survquant.core.diagnostics import Code, Diagnostic
from survquant.reporting.messages import emit_diagnostics, render_diagnostics

LEVELS = np.array([0.25, 0.5, 0.75])
TEMPLATE_VALUES = {
    "category": "I",
    "column_count": 300,
    "count": 3,
    "draw_count": 200,
    "f_statistic": 6.5,
    "failed_count": 5,
    "first_level": 0.2,
    "fraction": 0.6,
    "incidence": 0.3,
    "level_at_95_percent": 0.4,
    "level_at_half": 0.7,
    "multiplicity": 25.0,
    "outcome": 0.0,
    "ranges": ((0.1, 0.5),),
    "row_count": 1000,
    "size": 0.005,
    "threshold": 3,
    "time": 65.0,
    "total_count": 10,
    "unit": "row",
    "variable": "grade",
    "width": 1.0,
}


def render_messages(*diagnostics, side="right"):
    return render_diagnostics(diagnostics, LEVELS, side)


@pytest.mark.parametrize("side", ["right", "left", "interval"])
@pytest.mark.parametrize("code", Code)
def test_every_code_has_template(code, side):
    (message,) = render_messages(Diagnostic(code, 0.5, ("age",), TEMPLATE_VALUES), side=side)
    assert message.endswith(".")
    assert "{" not in message
    assert message.count("q=0.5") == 1


def test_equal_diagnostics_are_grouped_over_levels():
    messages = render_messages(
        Diagnostic(Code.LEVEL_NOT_IDENTIFIED, 0.5),
        Diagnostic(Code.NOT_CONVERGED, 0.25),
        Diagnostic(Code.LEVEL_NOT_IDENTIFIED, 0.75),
    )
    assert len(messages) == 2
    assert messages[0].startswith("The quantile at q=0.5, 0.75 is not identified")
    assert messages[1].startswith("The solver did not converge at q=0.25.")


def test_diagnostics_with_different_values_are_not_grouped():
    first, second = render_messages(
        Diagnostic(Code.EXTRAPOLATION, 0.5, values={"fraction": 0.6}),
        Diagnostic(Code.EXTRAPOLATION, 0.75, values={"fraction": 0.8}),
    )
    assert first.startswith("At q=0.5, 60% of")
    assert second.startswith("At q=0.75, 80% of")


@pytest.mark.parametrize(
    ("levels", "prefix"), [([0.5, 0.75], "At q=0.5, 0.75: "), (LEVELS.tolist(), ""), ([None], "")]
)
def test_level_prefix_appears_only_for_proper_subset_of_levels(levels, prefix):
    diagnostics = [Diagnostic(Code.CONSTANT_COLUMNS, level, ("age", "sex")) for level in levels]
    assert render_messages(*diagnostics) == [f"{prefix}Constant, so fixed at zero: age, sex."]


def test_terms_are_grouped_by_their_levels():
    (message,) = render_messages(
        Diagnostic(Code.TERMS_NOT_IDENTIFIED, 0.5, ("age", "sex")),
        Diagnostic(Code.TERMS_NOT_IDENTIFIED, 0.75, ("age", "arm", "sex")),
    )
    assert message.startswith("Not identified")
    assert message.endswith(": age, sex (at q=0.5, 0.75), arm (at q=0.75).")


def test_long_term_list_is_truncated():
    terms = tuple(f"x{j}" for j in range(1, 14))
    (message,) = render_messages(Diagnostic(Code.CONSTANT_COLUMNS, terms=terms))
    assert message.endswith("x9, x10 and 3 more.")


@pytest.mark.parametrize(
    ("code", "details", "expected"),
    [
        (Code.DUPLICATE_COLUMNS, ("x1",), "age (of x1)."),
        (Code.SPARSE_ROWS_OMITTED, (0.125,), "age (12.5%)."),
        (Code.REGION, (30.0, 50.5), "age from 30 to 50.5."),
    ],
)
def test_details_follow_their_term(code, details, expected):
    values = {"details": (details,), "row_count": 10}
    (message,) = render_messages(Diagnostic(code, terms=("age",), values=values))
    assert message.endswith(expected)


@pytest.mark.parametrize(
    ("ranges", "expected"), [((), "none"), (((0.1, 0.4), (0.6, 0.6)), "about 0.1 to 0.4 and 0.6")]
)
def test_level_ranges_are_formatted(ranges, expected):
    diagnostic = Diagnostic(Code.IDENTIFIED_LEVELS, values={"ranges": ranges})
    assert render_messages(diagnostic) == [f"Identified levels: {expected}."]


@pytest.mark.parametrize(
    ("code", "right_word", "left_word"),
    [
        (Code.LEVEL_NOT_IDENTIFIED, "above", "below"),
        (Code.TERMS_NOT_IDENTIFIED, "above", "below"),
        (Code.FEW_EVENTS, "above", "below"),
        (Code.POINTS_NOT_IDENTIFIED, "lower", "higher"),
        (Code.LOCALLY_IDENTIFIED_LEVELS, "up", "down"),
    ],
)
def test_left_censoring_reverses_direction_words(code, right_word, left_word):
    diagnostic = Diagnostic(code, 0.5, ("age",), TEMPLATE_VALUES)
    (right,) = render_messages(diagnostic, side="right")
    (left,) = render_messages(diagnostic, side="left")
    assert right_word in right.split()
    assert left == right.replace(f" {right_word} ", f" {left_word} ")


def test_emit_diagnostics_issues_one_warning_per_category():
    unidentified = Diagnostic(Code.LEVEL_NOT_IDENTIFIED, 0.75)
    constant = Diagnostic(Code.CONSTANT_COLUMNS, terms=("age",))
    nonconvergence = [Diagnostic(Code.NOT_CONVERGED, level) for level in (0.25, 0.5)]
    note = Diagnostic(Code.WEAK_DIRECTION, is_warning=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        emit_diagnostics([unidentified, *nonconvergence, note, constant], LEVELS, "right")
    assert [(warning.category, str(warning.message)) for warning in caught] == [
        (sq.IdentificationWarning, " ".join(render_messages(unidentified, constant))),
        (ConvergenceWarning, *render_messages(*nonconvergence)),
    ]


def test_emit_diagnostics_raises_if_is_error():
    diagnostics = [Diagnostic(Code.LEVEL_NOT_IDENTIFIED, 0.75)]
    with pytest.raises(sq.IdentificationError, match=r"q=0\.75 is not identified"):
        emit_diagnostics(diagnostics, LEVELS, "right", is_error=True)
