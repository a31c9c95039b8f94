"""The diagnostics of a linear fit and of its inference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from survquant.core.arrays import find_runs
from survquant.core.diagnostics import POINT_MASS_CODES, Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature
from survquant.data.factors import Factor
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.identification import MAX_EXTRAPOLATED_FRACTION
from survquant.estimators.linear.level_fit import WARNING_EFFECTIVE_EVENTS
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.base import Inference
from survquant.inference.estimate import MAX_FAILED_FRACTION
from survquant.inference.selection import diagnose_selection

_SURVEY_LEVELS = np.r_[0.01, 0.025, np.arange(1, 20) / 20, 0.975, 0.99]


def diagnose_fit(fit: LinearFit, level_indices: Sequence[int]) -> Iterator[Diagnostic]:
    """Yield what is not identified or not reliable at some of a fit's levels."""
    status = fit.identification
    levels = fit.levels.tolist()
    is_reported = status.is_reported.tolist()
    reported_indices = [k for k in level_indices if is_reported[k]]
    for k in level_indices:
        if not is_reported[k]:
            yield status.levels[k].explain_exclusion(levels[k])
    yield from _flag_terms(fit, Code.TERMS_NOT_IDENTIFIED, reported_indices, ~status.is_identified)
    yield from _flag_terms(
        fit,
        Code.FEW_EVENTS,
        level_indices,
        status.has_few_events,
        threshold=WARNING_EFFECTIVE_EVENTS,
    )
    for k in reported_indices:
        if (failure := status.levels[k].failure) is not None:
            assert isinstance(fit, UnpenalizedFit)
            is_degenerate = status.is_identified[k] & ~fit.has_inference(k)
            terms = tuple(compress(fit.sample.design.names, is_degenerate))
            yield replace(failure, level=levels[k], terms=terms or ("some combinations",))
        if not fit.converged[k]:
            yield Diagnostic(Code.NOT_CONVERGED, levels[k])
    if reported_indices:
        highest = max(reported_indices, key=fit.working_levels.__getitem__)
        if (fraction := fit.get_extrapolated_fraction(highest)) > MAX_EXTRAPOLATED_FRACTION:
            yield Diagnostic(Code.EXTRAPOLATION, levels[highest], values={"fraction": fraction})
    if fit.is_jittered:
        yield Diagnostic(Code.OUTCOME_JITTERED, is_warning=False)
    included_levels = {None, *(levels[k] for k in level_indices)}
    yield from (item for item in fit.diagnostics if item.level in included_levels)


def diagnose_reference_categories(fit: UnpenalizedFit) -> Iterator[Diagnostic]:
    """Yield each factor whose reference category is not identified although another one is."""
    sample = fit.sample
    for k, status in enumerate(fit.identification.levels):
        if not status.is_reported or status.is_identified.all():
            continue
        is_estimable = fit.is_estimable(k, sample.exog)
        for term in sample.design.terms:
            columns = np.arange(term.start, term.stop)
            block = sample.exog[:, columns]
            is_factor = term.is_categorical or np.isin(block, (0, 1)).all()
            if not is_factor or len(term.variables) != 1 or status.is_identified[columns].any():
                continue
            is_reference = ~block.any(axis=1)
            if is_reference.any() and is_estimable.any() and not is_estimable[is_reference].any():
                raw_values = sample.design.get_covariates(sample.exog)[term.variables[0]]
                category = Factor.from_sample(sample, term.name, columns, raw_values).labels[0]
                values = {"category": repr(category), "variable": term.variables[0]}
                yield Diagnostic(Code.REFERENCE_NOT_IDENTIFIED, float(fit.levels[k]), values=values)


def suggest_levels(fit: LinearFit) -> Iterator[Diagnostic]:
    """Yield the ranges of usable levels, if some of the fit's are not. This fits more levels."""
    survey = cache(lambda: fit.refit_levels(_SURVEY_LEVELS).identification)
    if not fit.identification.is_reported.all():
        yield _describe_ranges(Code.IDENTIFIED_LEVELS, survey().is_reported)
    failures = (level.failure.code for level in fit.identification.levels if level.failure)
    if codes := POINT_MASS_CODES.intersection(failures):
        is_regular = np.array(
            [level.is_reported and not level.failure for level in survey().levels]
        )
        yield _describe_ranges(Code.LEVELS_WITHOUT_POINT_MASS, is_regular)
        has_exact_method = fit.sample.features == {CensoringFeature.ONE_SIDED}
        if Code.SMOOTHED_POINT_MASS in codes and has_exact_method:
            yield Diagnostic(Code.UNSMOOTHED_ALTERNATIVE)


def diagnose_inference(
    fit: UnpenalizedFit, inference: Inference, level_indices: Sequence[int]
) -> Iterator[Diagnostic]:
    """Yield why identified coefficients have no standard error, and how many draws failed."""
    yield from diagnose_selection(fit.sample.design)
    has_inference = list(map(fit.has_inference, range(len(fit.levels))))
    is_expected = fit.identification.is_identified & has_inference
    is_missing = is_expected & np.isnan([estimate.se for estimate in inference.estimates])
    if inference.bootstrap_config is not None:
        draws = np.array([estimate.draws for estimate in inference.estimates])
        is_failed = np.isnan(draws) & is_expected[:, None]
        if failed_count := int(is_failed[list(level_indices)].any(axis=(0, 2)).sum()):
            counts = {"failed_count": failed_count, "draw_count": draws.shape[1]}
            yield Diagnostic(Code.FAILED_DRAWS, values=counts)
        is_excessive = is_failed.mean(axis=1) > MAX_FAILED_FRACTION
        yield from _flag_terms(
            fit,
            Code.TOO_MANY_FAILED_DRAWS,
            level_indices,
            is_excessive,
            fraction=MAX_FAILED_FRACTION,
        )
        is_missing &= ~is_excessive
    unit = "row" if fit.sample.info.cluster_count is None else "cluster"
    yield from _flag_terms(fit, Code.SINGLE_UNIT, level_indices, is_missing, unit=unit)


def _flag_terms(
    fit: LinearFit, code: Code, level_indices: Sequence[int], is_flagged: Array, **values: object
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each level at which the (levels, terms) mask has a flagged term."""
    names = fit.sample.design.names
    for k in level_indices if is_flagged.any() else ():
        if terms := tuple(names[j] for j in np.flatnonzero(is_flagged[k])):
            yield Diagnostic(code, float(fit.levels[k]), terms, values)


def _describe_ranges(code: Code, is_usable: Array) -> Diagnostic:
    ends = _SURVEY_LEVELS[find_runs(is_usable) - [0, 1]]
    return Diagnostic(code, values={"ranges": tuple(map(tuple, ends.tolist()))})
