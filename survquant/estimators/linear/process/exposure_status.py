"""The levels that delayed entry and competing risks leave unidentified."""

from collections.abc import Iterator
from itertools import compress

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.identification import LevelStatus

# Heuristic: above this first node, the error of its exponential tail can affect coverage.
_WARNING_FIRST_LEVEL = 0.15


def assess_exposure(status: LevelStatus, sample: Sample, level: float, nodes: Array) -> LevelStatus:
    """Return `status`, or an excluded one whose `failure` is the reason."""
    if sample.censoring.entry is not None and level < nodes[0]:
        reason = Diagnostic(Code.BELOW_FIRST_NODE, values={"first_level": float(nodes[0])})
    elif sample.censoring.cause is not None and not status.is_identified.all():
        # The rows whose quantile does not exist distort the other coefficients too.
        terms = tuple(compress(sample.design.names, ~status.is_identified))
        is_partial = status.is_identified.any()
        reason = Diagnostic(
            Code.INCIDENCE_NOT_REACHED_FOR_TERMS if is_partial else Code.INCIDENCE_NOT_REACHED,
            terms=terms if is_partial else (),
        )
    else:
        return status
    return status.exclude()._replace(failure=reason)


def diagnose_first_node(sample: Sample, nodes: Array) -> Iterator[Diagnostic]:
    """Yield a warning if delayed entry forces the process to start at a high level."""
    if sample.censoring.entry is not None and nodes[0] > _WARNING_FIRST_LEVEL:
        yield Diagnostic(Code.HIGH_FIRST_NODE, values={"first_level": float(nodes[0])})
