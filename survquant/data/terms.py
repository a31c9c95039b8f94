"""Coefficients and linear hypotheses, specified by name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import patsy

from survquant.core.text import format_list
from survquant.core.typing import Array, TermNames


class LinearHypothesis(NamedTuple):
    """The hypothesis ``contrasts @ params = null_values``."""

    contrasts: Array
    null_values: Array

    def validate_consistency(self) -> None:
        """Require that some coefficients satisfy all the constraints together."""
        null_values = self.null_values / (np.abs(self.null_values).max() or 1)
        augmented = np.c_[self.contrasts, null_values * np.abs(self.contrasts).max()]
        if np.linalg.matrix_rank(augmented) > np.linalg.matrix_rank(self.contrasts):
            raise ValueError("The constraints contradict each other, so they have no joint test.")


def parse_hypotheses(hypotheses: Any, names: Sequence[str]) -> LinearHypothesis:
    """Parse any form of `hypotheses` that statsmodels accepts, for the coefficients `names`."""
    try:
        constraint = patsy.DesignInfo(list(names)).linear_constraint(hypotheses)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(
            f"Cannot parse the hypothesis: {error}\nThe coefficients are {format_list(names, 20)}."
        ) from None
    return LinearHypothesis(constraint.coefs, constraint.constants[:, 0])


def find_term_indices(
    terms: TermNames, names: Sequence[str], term_columns: Mapping[str, slice] = frozendict()
) -> list[int]:
    """Return the distinct indices of `terms`, each a coefficient name or a formula term."""
    indices: list[int] = []
    for term in [terms] if isinstance(terms, str) else terms:
        if term in names:
            indices.append(list(names).index(term))
        elif term in term_columns:
            indices += range(len(names))[term_columns[term]]
        else:
            raise ValueError(f"There is no term {term!r}. The terms are {format_list(names, 20)}.")
    if not indices:
        raise ValueError(f"Name at least one term of {format_list(names, 20)}.")
    return list(dict.fromkeys(indices))
