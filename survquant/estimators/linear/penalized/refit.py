"""The sample that contains only the selected columns, and their double selection."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.errors import IdentificationError
from survquant.core.parallel import limit_blas_threads
from survquant.core.typing import Array
from survquant.core.whitening import COLLINEARITY_TOLERANCE
from survquant.data.sample import Sample
from survquant.data.selection import SelectedDesign, Selection, get_selection
from survquant.estimators.linear.penalized.columns import StandardizedDesign
from survquant.estimators.linear.penalized.least_squares import fit_sparse_regression


def select_columns(
    sample: Sample, unpenalized: Sequence[int], selected: Sequence[int], *, adjust: bool
) -> tuple[Sample, list[Diagnostic]]:
    """Return the sample with its constant and the given columns, and notes for the summary.

    With `adjust`, it also has the columns that predict an unpenalized one, and its design adjusts
    inference. Columns that were selected separately can be collinear. The later ones are omitted.
    """
    names = sample.design.names
    constant = [] if sample.constant_index is None else [sample.constant_index]
    unpenalized = [j for j in dict.fromkeys(unpenalized) if j not in constant]
    controls = select_controls(sample, unpenalized) if adjust and unpenalized else []
    columns = np.array(list(dict.fromkeys([*constant, *unpenalized, *selected, *controls])), int)
    if not len(columns):
        raise ValueError("Nothing was selected and there is no intercept, so nothing can be refit.")
    if len(columns) > (event_count := int(sample.status.sum())):
        raise ValueError(
            f"{len(columns) - len(constant)} columns were selected, too many to refit on "
            f"{event_count} events. Refit one level, as in at(0.5).refit(), or select fewer with "
            'penalty="mcp" or a larger alpha.'
        )
    is_collinear = _find_collinear(sample.exog[:, columns], has_constant=bool(constant))
    if adjust and is_collinear.any():
        _validate_identified(sample, columns, unpenalized)
    retained = sorted(columns[~is_collinear].tolist())
    column_count = len(names) - len(constant)
    notes = []
    selection = None
    if adjust:
        # A refit's own model can be penalized again. Its columns stand for all the candidates.
        if (previous := get_selection(sample.design)) is not None:
            column_count = previous.candidate_count + len(previous.unpenalized)
        selection = Selection(
            candidate_count=column_count - len(unpenalized),
            selected_count=len(set(retained) - {*constant, *unpenalized}),
            unpenalized=tuple(names[j] for j in unpenalized),
            added_controls=tuple(names[j] for j in controls if j in retained and j not in selected),
        )
    else:
        values = {"column_count": column_count}
        notes.append(Diagnostic(Code.SELECTION_IGNORED, values=values, is_warning=False))
    if terms := tuple(names[j] for j in columns[is_collinear]):
        notes.append(Diagnostic(Code.COLLINEAR_SELECTION, terms=terms, is_warning=False))
    design = SelectedDesign(sample.design, retained, selection)
    return replace(
        sample, exog=np.ascontiguousarray(sample.exog[:, retained]), design=design
    ), notes


def select_controls(sample: Sample, unpenalized: Sequence[int]) -> list[int]:
    """Return the penalized columns that predict one of the `unpenalized` ones, given the others.

    Omitting any other column biases their coefficients only by the product of two small effects
    (Belloni, Chernozhukov and Hansen, 2014).
    """
    columns = StandardizedDesign(sample, unpenalized)
    count = columns.unpenalized_count
    controls: set[int] = set()
    with limit_blas_threads():  # the selection must not depend on the thread count
        for k in range(count - len(unpenalized), count):
            # A rotation of the whitened columns, whose first is the residual of column k on the
            # other unpenalized columns, and whose others span those.
            rotation = np.linalg.qr(columns.whitening_matrix[k, :, None], mode="complete")[0]
            response, *others = rotation.T @ columns.design[:count]
            regression = fit_sparse_regression(
                np.vstack([*others, columns.design[count:]], dtype=np.float32),
                response,
                unpenalized_count=count - 1,
                weights=columns.weights,
                groups=sample.groups,
            )
            controls.update(columns.order[regression.selected + 1].tolist())
    return sorted(controls)


def _validate_identified(sample: Sample, columns: Array, unpenalized: Sequence[int]) -> None:
    """Require that no `unpenalized` column is a combination of the other `columns`."""
    exog = sample.exog[:, columns]
    if sample.constant_index is not None:
        exog = exog - exog.mean(axis=0) * (columns != sample.constant_index)
    exog = exog / np.linalg.norm(exog, axis=0)
    for j in unpenalized:
        others = exog[:, columns != j]
        (target,) = exog.T[columns == j]
        fitted = others @ np.linalg.lstsq(others, target, rcond=COLLINEARITY_TOLERANCE)[0]
        if np.linalg.norm(target - fitted) < COLLINEARITY_TOLERANCE:
            raise IdentificationError(
                f"The effect of {sample.design.names[j]} is not identified: it is a combination "
                "of the other columns, as when a treatment is constant within each site. Remove "
                "the terms that determine it."
            )


def _find_collinear(exog: Array, *, has_constant: bool) -> Array:
    """Return which columns of `exog` are combinations of earlier ones. A constant is first."""
    if has_constant:
        exog = np.c_[exog[:, 0], exog[:, 1:] - exog[:, 1:].mean(axis=0)]
    pivots = np.diagonal(np.linalg.qr(exog / np.linalg.norm(exog, axis=0), mode="r"))
    return np.abs(pivots) < COLLINEARITY_TOLERANCE
