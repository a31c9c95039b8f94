"""The categories of a discrete covariate, read from the design matrix under any contrasts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.sample import Sample

_PATTERN_TOLERANCE = 1e-6  # relative to the largest entry; allows for single-precision input


@dataclass(frozen=True, eq=False)
class Factor:
    """Categorical columns of the design, or a binary one. The first category is the reference."""

    name: str
    column_indices: Array
    example_rows: Array  # the index of one row of the sample in each category
    patterns: Array  # (categories, columns): each category's part of a design row
    labels: list[Any]
    contrast_names: list[str]  # for each category except the first

    @classmethod
    def from_sample(
        cls, sample: Sample, name: str, column_indices: Array, raw_values: Any = None
    ) -> Factor:
        """Find the distinct rows of the columns, labeled by the covariate's `raw_values`."""
        block = sample.exog[:, column_indices]
        names = [sample.design.names[j] for j in column_indices]
        # Irrational multipliers give distinct rows distinct keys.
        keys = np.einsum("ij,j->i", block, np.sqrt(np.arange(len(names)) + np.pi))
        _, example_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
        patterns = block[example_rows]
        is_one_hot = np.isin(patterns, (0, 1)).all() and patterns.sum(axis=1).max() == 1
        labels = patterns[:, 0].tolist()
        if len(names) > 1:
            labels = ["+".join(np.compress(row != 0, names)) or "base" for row in patterns]
        if raw_values is not None and np.ndim(raw_values) == 1:
            raw_values = np.asarray(raw_values)
            if (raw_values == raw_values[example_rows][codes]).all():
                labels = raw_values[example_rows].tolist()
        contrast_names = [
            names[row.argmax()] if is_one_hot or names == [name] else f"{name}[{label}]"
            for row, label in zip(patterns[1:], labels[1:], strict=True)
        ]
        return cls(name, column_indices, example_rows, patterns, labels, contrast_names)

    def find_codes(self, exog: Array) -> Array:
        """Return the category code of each complete design row."""
        return match_patterns(exog[:, self.column_indices], self.patterns, self.name, self.labels)


def match_patterns(block: Array, patterns: Array, name: str, labels: list[Any]) -> Array:
    """Return the index in `patterns` of each row of `block`. A row with no match is an error."""
    offsets = block - patterns[0]
    patterns = patterns - patterns[0]
    codes = ((patterns**2).sum(axis=1) - 2 * offsets @ patterns.T).argmin(axis=1)
    tolerance = _PATTERN_TOLERANCE * np.abs(patterns).max()
    if (is_unknown := (np.abs(patterns[codes] - offsets) > tolerance).any(axis=1)).any():
        raise ValueError(
            f"{name} is discrete in this model, with the values {format_list(labels)}; got "
            f"{format_list(block[is_unknown][0].tolist())}. Use one of its values."
        )
    return codes
