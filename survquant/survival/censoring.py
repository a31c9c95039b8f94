"""Inverse probability of censoring weights, their influence, and the limits of follow-up."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.smoothing.cells import Grouping
from survquant.survival.product_limit import (
    FollowUp,
    FollowUpRule,
    add_censoring_influence,
    fill_censoring_weights,
)
from survquant.survival.strata import Stratification, StratumCover


class CensoringWeights(NamedTuple):
    """The weights of the sorted rows at one level; see `fill_censoring_weights`."""

    inverse_probabilities: Array  # without the sampling weights
    truncated_times: Array
    follow_up: FollowUp


@dataclass(frozen=True, eq=False)
class CensoringModel:
    """The conditional Kaplan-Meier estimator of G, the survival function of the censoring time."""

    stratification: Stratification
    _weights_by_level: dict[float, CensoringWeights] = field(default_factory=dict, init=False)

    @cached_property
    def _row_covers(self) -> list[tuple[StratumCover, Grouping]]:
        """The windows of each stratum's rows, and the rows that are assigned to each window."""
        rows = self.stratification.covariates.rows
        row_budget = self.stratification.settings.compute_row_budget(len(rows.outcome) // 2)
        return [
            (cover, Grouping.from_labels(cover.window_indices, len(cover.windows.centers)))
            for cover in self._cover_points(rows.variables.T, row_budget)
        ]

    def _cover_points(self, points: Array, row_budget: float) -> list[StratumCover]:
        if self.stratification.sample.status.all():
            return []
        return list(self.stratification.cover_points(points, row_budget))

    def get_sample_weights(self, level: float) -> CensoringWeights:
        """Return `compute_weights` under the sample's own weights; cached."""
        if level not in self._weights_by_level:
            sorted_weights = self.stratification.covariates.sorted_weights
            self._weights_by_level[level] = self.compute_weights(level, sorted_weights)
        return self._weights_by_level[level]

    def compute_weights(self, level: float, sorted_weights: Array) -> CensoringWeights:
        """Estimate G under `sorted_weights`, and weight the rows for the quantile at `level`."""
        margin = self.stratification.settings.follow_up_level_margin
        truncation_level = min(level + margin, (1 + level) / 2)
        count = len(sorted_weights)
        inverse_probabilities, times = np.ones(count), np.zeros(count)
        follow_up = FollowUp.from_uncensored(count)
        for cover, grouping in self._row_covers:
            indices = cover.point_indices
            inverse_probabilities[indices], times[indices] = self._fit_stratum(
                cover, grouping, sorted_weights, truncation_level, follow_up
            )
        return CensoringWeights(inverse_probabilities, times, follow_up)

    def compute_follow_up(self, points: Array, row_budget: float) -> FollowUp:
        """Return the limits of identification at the (points, variables) `points`."""
        sorted_weights = self.stratification.covariates.sorted_weights
        follow_up = FollowUp.from_uncensored(len(points))
        for cover in self._cover_points(points, row_budget):
            no_members = Grouping.from_labels(np.zeros(0, int), len(cover.windows.centers))
            self._fit_stratum(cover, no_members, sorted_weights, 1.0, follow_up)
        return follow_up

    def _fit_stratum(
        self,
        cover: StratumCover,
        grouping: Grouping,
        sorted_weights: Array,
        truncation_level: float,
        follow_up: FollowUp,
    ) -> Array:
        """Write the `follow_up` of the cover's points; return the members' weights and times."""
        settings = self.stratification.settings
        rule = FollowUpRule(
            truncation_level,
            settings.min_censoring_survival,
            settings.min_at_risk_count,
            settings.reliable_censoring_survival,
            settings.pilot_censoring_survival,
        )
        by_window = FollowUp.from_uncensored(len(cover.windows.centers))
        by_member = np.empty((2, len(grouping.members)))
        problem = cover.build_problem(sorted_weights)
        fill_censoring_weights(problem, grouping, rule, by_window, by_member[0], by_member[1])
        for point_values, window_values in zip(follow_up, by_window, strict=True):
            point_values[cover.point_indices] = window_values[cover.window_indices]
        return by_member

    def extend_rows(self, row_indices: Array) -> Array:
        """Return the sorted `row_indices`, with the rows on which their weights depend."""
        is_given = np.zeros(self.stratification.sample.nobs, bool)
        is_given[row_indices] = True
        is_included = is_given.copy()
        for cover, _ in self._row_covers:
            used_indices = np.unique(cover.window_indices[is_given[cover.point_indices]])
            nearby = cover.windows.take(used_indices).find_nearby_rows(cover.stratum.rows.variables)
            is_included[cover.point_indices[nearby]] = True
        return np.flatnonzero(is_included)

    def correct_scores(self, scores: Array, row_indices: Array, truncated_times: Array) -> None:
        """Subtract the term for estimating G from the (rows, k) `scores`, giving the influence.

        Their `row_indices` must include `extend_rows` of the rows with a nonzero score.
        """
        positions = np.full(len(truncated_times), -1)
        positions[row_indices] = np.arange(len(row_indices))
        for cover, _ in self._row_covers:
            selected = np.flatnonzero(positions[cover.point_indices] >= 0)
            indices = cover.point_indices[selected]
            problem = cover.build_problem(self.stratification.covariates.sorted_weights)
            problem = problem._replace(
                rows=problem.rows.take(selected), row_weights=problem.row_weights[selected]
            )
            grouping = Grouping.from_labels(
                cover.window_indices[selected], len(cover.windows.centers)
            )
            rows = positions[indices] if len(self._row_covers) > 1 else slice(None)
            correction = np.zeros((len(indices), scores.shape[1]))
            times = truncated_times[indices]
            add_censoring_influence(problem, grouping, times, scores[rows], correction)
            scores[rows] -= correction
