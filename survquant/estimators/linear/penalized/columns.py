"""The design in the solver's coordinates, in which the penalty treats every column equally."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import find_runs
from survquant.core.compiled import compiled
from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.core.whitening import compute_whitening_matrix, whiten
from survquant.data.sample import Sample
from survquant.estimators.linear.design_weights import compute_design_weights

# Columns and rows of the tiles in which the design is transposed; a tile fits the L2 cache.
_TILE_COLUMNS = 128
_TILE_ROWS = 64


class _Standardized(NamedTuple):
    design: Array  # (columns, rows), in single precision
    center: Array
    scale: Array  # infinite for a constant column
    fingerprints: Array  # equal for columns that are equal up to their sign


class StandardizedDesign:
    """The unpenalized columns whitened, followed by the penalized ones standardized.

    A column that is constant or duplicates another is set to zero, so it is never selected.
    """

    def __init__(self, sample: Sample, unpenalized_indices: Sequence[int]) -> None:
        exog = sample.exog
        constant = sample.constant_index
        unpenalized = list(
            dict.fromkeys(j for j in (constant, *unpenalized_indices) if j is not None)
        )
        if len(unpenalized) > (event_count := int(sample.status.sum())):
            raise ValueError(
                f"There are {len(unpenalized)} coefficients without a penalty and only "
                f"{event_count} events. List fewer terms in unpenalized."
            )
        count = self.unpenalized_count = len(unpenalized)
        # Each column's index in the sample. The constant is first.
        self.order = np.r_[unpenalized, np.delete(np.arange(exog.shape[1]), unpenalized)].astype(
            int
        )
        inverse_order = np.argsort(self.order, kind="stable")
        standardized = _standardize_design(sample, inverse_order)
        weights = compute_design_weights(sample, standardized.scale[inverse_order] ** -2)
        if weights is not None:
            sample = replace(sample, weights=weights)
            standardized = _standardize_design(sample, inverse_order)
        self.weights = sample.weights  # the loss uses them too, which bounds its curvature
        self.design, self.center, self.scale, fingerprints = standardized
        self.constant_value = 0.0 if constant is None else float(exog[0, constant])
        # The standard deviation of each column of the sample, or the size of a constant one.
        self.column_sizes = np.where(np.isinf(self.scale), np.abs(self.center), self.scale)[
            inverse_order
        ]

        names = [sample.design.names[j] for j in self.order.tolist()]
        self.diagnostics = []
        if terms := tuple(names[j] for j in np.flatnonzero(np.isinf(self.scale)) if j >= count):
            self.diagnostics.append(
                Diagnostic(Code.CONSTANT_COLUMNS, None, terms, is_warning=False)
            )
        if originals := _find_duplicates(self.design, fingerprints):
            self.design[list(originals)] = 0
            terms = tuple(names[j] for j in originals)
            values = {"details": tuple((names[j],) for j in originals.values())}
            self.diagnostics.append(Diagnostic(Code.DUPLICATE_COLUMNS, None, terms, values, False))

        self.whitening_matrix = np.empty((0, 0))
        if unpenalized:
            columns = exog[:, unpenalized]
            self.whitening_matrix = compute_whitening_matrix(
                columns, sample.weights, None if constant is None else 0, names[:count]
            )
            self.design[:count] = whiten(columns, self.whitening_matrix)
        self.max_norm = 1.0  # the largest unweighted root mean square of a column
        if sample.is_weighted or weights is not None:
            squares = np.einsum("ji,ji->j", self.design, self.design)
            self.max_norm = float(np.sqrt(squares.max() / len(exog)))

    def unstandardize_coefficients(self, standardized: Array, offset: float) -> Array:
        """Convert (levels, terms) coefficients for the outcome minus `offset` to the sample's."""
        count = self.unpenalized_count
        selected = count + np.flatnonzero(standardized[:, count:].any(axis=0))
        slopes = standardized[:, selected] / self.scale[selected]
        coefficients = np.zeros_like(standardized)
        coefficients[:, self.order[selected]] = slopes
        coefficients[:, self.order[:count]] = standardized[:, :count] @ self.whitening_matrix.T
        if self.constant_value:
            shift = offset - slopes @ self.center[selected]
            coefficients[:, self.order[0]] += shift / self.constant_value
        return coefficients


def _standardize_design(sample: Sample, output_indices: Array) -> _Standardized:
    """Standardize the design, writing column j at ``output_indices[j]``."""
    n, p = sample.exog.shape
    is_centered = sample.constant_index is not None  # otherwise centering would change the model
    # Sums of differences from a typical row do not lose digits.
    origin = sample.exog[sample.weights.argmax()] if is_centered else np.zeros(p)
    projection = np.sin(np.arange(1.0, n + 1) ** 1.5) / np.sqrt(n)  # a fixed pseudorandom vector
    projection -= is_centered * projection.mean()
    output = _Standardized(np.empty((p, n), np.float32), np.empty(p), np.empty(p), np.empty(p))
    weights = sample.weights / n
    _fill_standardized(
        sample.exog, output_indices, origin, is_centered, weights, projection, *output
    )
    return output


@compiled
def _fill_standardized(
    exog: Array,
    output_indices: Array,
    origin: Array,
    is_centered: bool,
    weights: Array,
    projection: Array,
    design: Array,
    center: Array,
    scale: Array,
    fingerprints: Array,
) -> None:
    """Process a group of columns at a time, so that it is still cached when it is transposed."""
    n, p = exog.shape
    for start in range(0, p, _TILE_COLUMNS):
        columns = slice(start, start + _TILE_COLUMNS)
        base, indices = origin[columns], output_indices[columns]
        mean, square, projected = np.zeros(len(base)), np.zeros(len(base)), np.zeros(len(base))
        for i in range(n):
            row, weight, loading = exog[i, columns], weights[i], projection[i]
            for j in range(len(base)):
                value = row[j] - base[j]
                mean[j] += is_centered * weight * value
                square[j] += weight * value * value
                projected[j] += loading * value
        for j in range(len(base)):
            k, deviation = indices[j], np.sqrt(max(square[j] - mean[j] ** 2, 0.0))
            center[k] = base[j] + mean[j]
            scale[k] = deviation if deviation > 1e-12 * abs(center[k]) else np.inf
            fingerprints[k] = abs(projected[j]) / scale[k]
        for top in range(0, n, _TILE_ROWS):
            for j in range(len(base)):
                output, column = design[indices[j], top : top + _TILE_ROWS], exog[top:, start + j]
                shift, factor = center[indices[j]], 1 / scale[indices[j]]
                for i in range(len(output)):
                    output[i] = (column[i] - shift) * factor


def _find_duplicates(design: Array, fingerprints: Array) -> dict[int, int]:
    """Map each column that equals an earlier one, up to its sign, to the first such column."""
    order = np.argsort(fingerprints)
    order = order[fingerprints[order] > 0]
    originals = {}
    for start, stop in find_runs(np.diff(fingerprints[order]) < 1e-9):
        first, *others = sorted(order[start : stop + 1].tolist())
        for j in others:
            if min(np.abs(design[j] + sign * design[first]).max() for sign in (1, -1)) < 1e-5:
                originals[j] = first
    return dict(sorted(originals.items()))
