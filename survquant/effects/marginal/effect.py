"""An estimand with its inference, in the form that results display and save."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.sample import SampleInfo
from survquant.effects.base import EffectContext
from survquant.effects.marginal.estimands import Estimand
from survquant.inference.analytic import AnalyticInference
from survquant.inference.base import Inference
from survquant.inference.bootstrap import BootstrapInference
from survquant.inference.estimate import MAX_FAILED_FRACTION, Estimate
from survquant.inference.multipliers import BootstrapConfig


@dataclass(frozen=True, eq=False, kw_only=True)
class MarginalEffect:
    """The estimates of an `Estimand` at all its levels."""

    quantity: str
    names: list[str]
    difference_count: int
    contexts: list[EffectContext]  # for each level
    joint: Estimate  # ordered by name and then level
    estimand: Estimand | None  # it holds the rows, and is not saved

    @classmethod
    def from_estimand(cls, estimand: Estimand, info: SampleInfo) -> Self:
        """Estimate with analytic standard errors."""
        return cls._from_inference(estimand, info, AnalyticInference(estimand.statistic))

    @classmethod
    def _from_inference(cls, estimand: Estimand, info: SampleInfo, inference: Inference) -> Self:
        contexts = []
        for k, level in enumerate(estimand.statistic.parts[0].levels.tolist()):
            diagnostics = [item for item in estimand.diagnostics if item.level in (level, None)]
            diagnostics += _diagnose_inference(inference.estimates[k], estimand.names, level)
            config = inference.bootstrap_config
            contexts.append(
                EffectContext(level, info, config, estimand.summary_fields, diagnostics)
            )
        return cls(
            quantity=estimand.quantity,
            names=estimand.names,
            difference_count=estimand.difference_count,
            contexts=contexts,
            joint=inference.estimate_curves(range(len(estimand.names))),
            estimand=estimand,
        )

    def select_estimates(
        self, name_indices: Sequence[int], level_indices: Sequence[int]
    ) -> Estimate:
        """Return the joint estimate of some names at some levels, ordered by name."""
        offsets: Array = np.multiply(name_indices, len(self.contexts))
        return self.joint[np.add.outer(offsets, level_indices).ravel()]

    def run_bootstrap(self, config: BootstrapConfig, n_jobs: int | None) -> Self:
        """Return the same estimates with inference from refits."""
        if self.estimand is None:
            raise ValueError(
                "The bootstrap needs the fitted rows, which these results lose in save() and in "
                "remove_data(). Call bootstrap() before either."
            )
        statistic = self.estimand.statistic
        inference = BootstrapInference.from_refits(
            statistic, config, range(len(self.contexts)), n_jobs
        )
        return self._from_inference(self.estimand, self.contexts[0].info, inference)

    def remove_rows(self) -> Self:
        """Return a copy without the sample, and without any row's influence."""
        joint = self.joint if self.joint.draws is not None else self.joint.compress(always=True)
        return replace(self, joint=joint, estimand=None)


def _diagnose_inference(
    estimate: Estimate, names: Sequence[str], level: float
) -> Iterator[Diagnostic]:
    is_missing = np.isnan(estimate.se) & ~np.isnan(estimate.value)
    if estimate.draws is not None:
        is_failed = np.isnan(estimate.draws).mean(axis=0) > MAX_FAILED_FRACTION
        if terms := tuple(np.compress(is_missing & is_failed, names).tolist()):
            values = {"fraction": MAX_FAILED_FRACTION}
            yield Diagnostic(Code.TOO_MANY_FAILED_DRAWS, level, terms, values)
        is_missing &= ~is_failed
    if terms := tuple(np.compress(is_missing, names).tolist()):
        yield Diagnostic(Code.MARGINAL_WITHOUT_INFERENCE, level, terms, is_warning=False)
