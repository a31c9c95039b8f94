"""Marginal quantiles, treatment effects and decompositions (Chernozhukov et al., 2013)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.core.validation import validate_choice
from survquant.data.groups import (
    Groups,
    Subsample,
    get_source,
    list_used_rows,
    read_groups,
    read_treatment,
    select_subsample,
)
from survquant.data.instruments import has_instruments
from survquant.data.sample import Sample
from survquant.data.transform import read_scale_transform
from survquant.effects.marginal.overlap import estimate_nonoverlap
from survquant.effects.marginal.quantiles import Limits, MarginalQuantiles, Population
from survquant.effects.marginal.statistic import MarginalStatistic
from survquant.estimators.linear.automatic.estimator import TEST_SIZE
from survquant.estimators.linear.automatic.linearity import run_linearity_tests
from survquant.estimators.linear.distribution.fitting import fit_distribution
from survquant.estimators.linear.process.exposure import has_exposure
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator, SmoothedFit

_MAX_NONOVERLAP = 0.05  # heuristic: the fraction of a group from which extrapolation is reported
_TEST_GRID = np.array([0.05, 0.15, 0.3, 0.5, 0.7, 0.8])  # the tested nodes, and a level above them
_DECOMPOSITION = frozendict(total=(-1, 0, 1), composition=(-1, 1, 0), structure=(0, -1, 1))


class Estimand(NamedTuple):
    """A statistic whose estimates are some differences, followed by the quantiles themselves."""

    quantity: str  # for titles and axis labels
    names: list[str]
    difference_count: int
    statistic: MarginalStatistic
    summary_fields: dict[str, str]
    diagnostics: list[Diagnostic]


@dataclass(eq=False)
class EstimandBuilder:
    """Builds one estimand at the user's `levels`, on the outcome's `scale`."""

    sample: Sample
    levels: Array
    scale: str
    _fields: dict[str, str] = field(default_factory=dict)
    _diagnostics: list[Diagnostic] = field(default_factory=list)

    def __post_init__(self) -> None:
        if has_instruments(self.sample) or self.sample.absorbed is not None:
            raise ValueError(
                "Marginal quantiles, treatment effects and decompositions do not support "
                f"{'instruments' if has_instruments(self.sample) else 'absorb='}."
            )
        self._transform = read_scale_transform(self.sample.info, self.scale, allow_observed=True)
        if self.scale == "observed" and self.sample.info.common_limit is None:
            raise ValueError('scale="observed" needs a model whose limit= is the same in each row.')

    def build_marginal(self, data: Any) -> Estimand:
        """Return the quantiles over the sample's covariates, or over `data`."""
        population = self._read_population(data)
        return self._assemble("Marginal quantile", [self._fit_sample([population])], {})

    def build_treatment_effect(self, treatment: str, target: str) -> Estimand:
        """Return the difference between the potential outcomes' quantiles."""
        validate_choice("target", target, ("all", "treated"))
        groups = read_treatment(self.sample, treatment)
        rows = np.flatnonzero(groups.is_second | (target == "all"))
        designs = [groups.build_design(self.sample, code) for code in (0, 1)]
        populations = [
            Population(groups.labels[code], exog[rows], rows, groups.is_second == code)
            for code, exog in enumerate(designs)
        ]
        part = self._fit_sample(populations)
        self._fields["Averaged over"] = "all rows" if target == "all" else groups.labels[1]
        self._check_overlap(groups, designs[0], [0, 1] if target == "all" else [1])
        assert groups.covariate is not None
        differences = {groups.covariate.effect_names[0]: (-1, 1)}
        return self._assemble("Quantile treatment effect", [part], differences)

    def build_decomposition(self, group: Any) -> Estimand:
        """Return the gap between two groups' quantiles, and its two parts."""
        groups = read_groups(self.sample, group)
        members = [np.flatnonzero(groups.is_second == code) for code in (0, 1)]
        first, second = (
            Population(label, self.sample.exog[rows], rows)
            for label, rows in zip(groups.labels, members, strict=True)
        )
        reassigned = groups.build_design(self.sample, 0)
        counterfactual = Population("counterfactual", reassigned[members[1]], members[1])
        parts = []
        for rows, populations in zip(members, [[first, counterfactual], [second]], strict=True):
            try:
                parts.append(self._fit_subsample(select_subsample(self.sample, rows), populations))
            except ValueError as error:
                raise type(error)(f"In the group {populations[0].name}: {error}") from None
        for title, label, rows in zip(("First", "Second"), groups.labels, members, strict=True):
            self._fields[f"{title} group"] = f"{label} ({len(rows):,} rows)"
        self._check_overlap(groups, reassigned, [1])
        return self._assemble("Quantile decomposition", parts, _DECOMPOSITION)

    def _read_population(self, data: Any) -> Population:
        """Read `data`. If it has the rows of the model's data, they keep their weights."""
        sample = self.sample
        all_rows = np.arange(sample.nobs)
        if data is None:
            self._fields["Averaged over"] = "all rows"
            return Population("quantile", sample.exog, all_rows)
        source = get_source(sample)
        exog, labels = sample.build_rows(data)
        rows = None
        for own_labels, indices in (
            (source.table.labels, source.rows),
            (source.table.labels[sample.collapse_rows(source.rows)], list_used_rows(sample)),
        ):
            if len(exog) == len(own_labels) and (labels is None or labels.equals(own_labels)):
                exog = exog[indices]
                rows = all_rows
                break
        is_complete = ~np.isnan(exog).any(axis=1)
        if not is_complete.any():
            raise ValueError(f"None of the {len(exog):,} rows of data is complete.")
        if not is_complete.all():
            counts = {"count": int((~is_complete).sum()), "total_count": len(exog)}
            self._diagnostics.append(Diagnostic(Code.INCOMPLETE_ROWS_OMITTED, values=counts))
        self._fields["Averaged over"] = (
            f"{is_complete.sum():,} fixed rows" if rows is None else "all rows, as in data"
        )
        return Population(
            "quantile", exog[is_complete], None if rows is None else rows[is_complete]
        )

    def _fit_sample(self, populations: Sequence[Population]) -> MarginalQuantiles:
        row_count, column_count = self.sample.exog.shape
        subsample = Subsample(
            replace(self.sample, groups=None),
            np.arange(row_count),
            np.arange(column_count),
            np.empty((column_count, 0)),
        )
        return self._fit_subsample(subsample, populations)

    def _fit_subsample(
        self, subsample: Subsample, populations: Sequence[Population]
    ) -> MarginalQuantiles:
        distribution = fit_distribution(subsample.sample)
        fit = distribution.fit
        self._fields["Method"] = fit.method_name
        if (fit.identification.is_identified.all(axis=1) & ~fit.converged).any():
            self._diagnostics.append(Diagnostic(Code.DISTRIBUTION_NOT_CONVERGED))
        if isinstance(fit, SmoothedFit):
            self._check_linearity(fit)
        limits = Limits()
        if self.scale == "observed":
            limit: Any = self.sample.info.common_limit
            lower, upper = limit if np.ndim(limit) else (-np.inf, fit.sample.reflect_values(limit))
            limits = Limits(lower, upper, lower, upper)
            if fitted := fit.sample.censoring.limit_bounds:
                limits = Limits(fitted.lower[0], fitted.upper[0], lower, upper)
        return MarginalQuantiles(
            distribution=distribution,
            subsample=subsample,
            populations=populations,
            weights=self.sample.weights,
            levels=self.levels,
            limits=limits,
            transform=self._transform,
        )

    def _check_linearity(self, fit: SmoothedFit) -> None:
        """Report curvature. It biases counterfactuals even if the sample's own quantiles fit."""
        if fit.sample.status.all() and not has_exposure(fit.sample):  # that fit has no nodes
            grid = np.sort(fit.sample.reflect_levels(_TEST_GRID))
            fit = SmoothedEstimator(grid=grid).fit_prepared(fit.sample, _TEST_GRID[-1:])
        test = run_linearity_tests(fit)[fit.working_levels.argmax()]
        if test.pvalue < TEST_SIZE:
            diagnostic = Diagnostic(
                Code.MARGINAL_NONLINEARITY, None, (test.term,), {"size": TEST_SIZE}
            )
            self._diagnostics.append(diagnostic)

    def _check_overlap(self, groups: Groups, exog: Array, codes: Sequence[int]) -> None:
        """Report the rows of the groups `codes` that are unlike those of the other group."""
        fractions = estimate_nonoverlap(exog, groups.is_second, self.sample.weights)
        self._fields["Without overlap"] = ", ".join(f"{fractions[code]:.1%}" for code in codes)
        self._diagnostics += [
            Diagnostic(Code.NO_OVERLAP, None, (groups.labels[code],), {"fraction": fractions[code]})
            for code in codes
            if fractions[code] > _MAX_NONOVERLAP
        ]

    def _assemble(
        self,
        quantity: str,
        parts: Sequence[MarginalQuantiles],
        differences: Mapping[str, Sequence[int]],
    ) -> Estimand:
        populations = [population for part in parts for population in part.populations]
        contrasts = np.vstack([*differences.values(), np.eye(len(populations))])
        diagnostics = [item for part in parts for item in part.diagnostics] + self._diagnostics
        for part in parts:
            diagnostics += part.diagnose_calibration(self.sample.groups)
        info = self.sample.info
        if info.has_limit or self.scale == "original":
            self._fields["Scale"] = self.scale
        if info.late_entry_count and populations[0].rows is not None:
            diagnostics.append(Diagnostic(Code.SURVIVOR_COVARIATES, is_warning=False))
        return Estimand(
            quantity=quantity,
            names=[*differences, *(population.name for population in populations)],
            difference_count=len(differences),
            statistic=MarginalStatistic(self.sample, parts, contrasts, self._transform),
            summary_fields={"Method": self._fields.pop("Method"), **self._fields},
            diagnostics=diagnostics,
        )
