"""The options of `fit_regularized` that define the process at any alpha."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from survquant.core.validation import validate_choice
from survquant.data.design import Design
from survquant.data.terms import find_term_indices
from survquant.estimators.base import Fit
from survquant.estimators.linear.smoothed.estimator import SmoothingEstimator


class PenaltyShape(NamedTuple):
    """The range in which a penalty's derivative falls to zero, in alphas times the scale."""

    display_name: str
    taper_start: float
    taper_end: float


# The conventional constants: 3.7 from Fan and Li (2001), and 3 for Zhang's (2010) MCP.
PENALTIES = frozendict(
    lasso=PenaltyShape("lasso", math.inf, math.inf),
    scad=PenaltyShape("SCAD", 1.0, 3.7),
    mcp=PenaltyShape("MCP", 0.0, 3.0),
)


@dataclass(frozen=True, kw_only=True)
class PenaltyOptions[FitType: Fit](SmoothingEstimator[FitType]):
    """`CensoredQuantReg.fit_regularized` documents these."""

    penalty: str = "lasso"
    unpenalized: Any = ()
    tol: float = 0.001
    maxiter: int = 50_000

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice("penalty", self.penalty, PENALTIES)
        terms: Any = () if self.unpenalized is None else self.unpenalized
        terms = (terms,) if isinstance(terms, str | Integral) else tuple(terms)
        if any(isinstance(term, bool | np.bool_) for term in terms):
            raise ValueError("unpenalized takes names or indices of columns, and not a mask.")
        object.__setattr__(self, "unpenalized", terms)

    def find_unpenalized_indices(self, design: Design) -> list[int]:
        """Return the columns of the `unpenalized` terms."""
        names = design.names
        for term in self.unpenalized:
            if isinstance(term, Integral) and not 0 <= int(term) < len(names):
                raise ValueError(f"unpenalized has the index {term}, of {len(names)} columns.")
        terms = [names[term] if isinstance(term, Integral) else term for term in self.unpenalized]
        return find_term_indices(terms, names, design.term_columns) if terms else []
