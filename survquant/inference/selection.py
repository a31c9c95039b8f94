"""Benjamini and Yekutieli's (2005) adjustment of inference for the selection of columns.

If s of p candidates are reported, intervals at the level ``1 - alpha * s / p`` miss the truth for
an expected fraction alpha of them. The adjustment belongs to the design, so it applies to every
estimator.
"""

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.design import Design
from survquant.data.selection import get_selection


def compute_multiplicities(design: Design) -> Array:
    """Return `Estimate.multiplicity` for each column of `design`.

    The intercept is adjusted too: it is a prediction, which has the error of the selected columns.
    """
    if (selection := get_selection(design)) is None or not selection.selected_count:
        return np.ones(len(design.names))
    is_unpenalized = [name in selection.unpenalized for name in design.names]
    return np.where(is_unpenalized, 1.0, selection.multiplicity)


def diagnose_selection(design: Design) -> list[Diagnostic]:
    """Return the notes that state the adjustment, if `design` has one."""
    if (selection := get_selection(design)) is None:
        return []
    notes = []
    if selection.selected_count and selection.multiplicity > 1:
        values = {
            "count": selection.selected_count,
            "column_count": selection.candidate_count,
            "multiplicity": selection.multiplicity,
        }
        notes.append(Diagnostic(Code.SELECTION_ADJUSTED, values=values, is_warning=False))
    for code, terms in (
        (Code.DOUBLE_SELECTION, selection.unpenalized),
        (Code.CONTROLS_ADDED, selection.added_controls),
    ):
        if terms:
            notes.append(Diagnostic(code, terms=terms, is_warning=False))
    return notes
