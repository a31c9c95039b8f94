"""The control function estimator, which wraps any unpenalized linear estimator."""

from dataclasses import dataclass

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.errors import IdentificationError
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.instruments import InstrumentedDesign, insert_controls
from survquant.data.sample import Sample
from survquant.estimators.base import Estimator
from survquant.estimators.linear.instrumented.first_stage import FirstStage
from survquant.estimators.linear.instrumented.fit import F_PER_DEGREE_OF_FREEDOM, InstrumentedFit
from survquant.estimators.linear.unpenalized import UnpenalizedFit

# One degree of freedom. Below F = 3.84, no 95% interval that is valid for weak instruments is
# bounded (Lee, McCrary, Moreira and Porter, 2022).
_MIN_F_STATISTIC = F_PER_DEGREE_OF_FREEDOM
_WEAK_F_STATISTIC = 10  # Staiger and Stock's (1997) rule of thumb


@dataclass(frozen=True, kw_only=True)
class InstrumentedEstimator(Estimator[InstrumentedFit]):
    """Fits the first stage, and then `second_stage` with the controls as regressors."""

    name = "control function"
    fit_class = InstrumentedFit

    second_stage: Estimator[UnpenalizedFit]

    def fit(self, sample: Sample, levels: Array) -> InstrumentedFit:
        if unsupported := sample.censoring.features - self.supported_censoring:
            raise ValueError(
                f"Instruments cannot be combined with {format_list(sorted(unsupported))}."
            )
        sample.validate_events()
        working_sample = sample.to_right_censored()
        return self.fit_prepared(working_sample, working_sample.reflect_levels(levels))

    def fit_prepared(self, sample: Sample, levels: Array) -> InstrumentedFit:
        assert isinstance(sample.design, InstrumentedDesign)
        first_stage = FirstStage.from_sample(sample, sample.design)
        diagnostics = _diagnose_strength(first_stage)
        controlled = insert_controls(sample.remove_jitter(), first_stage.controls)
        fit = self.second_stage.fit_prepared(self.second_stage.convert_outcome(controlled), levels)
        return InstrumentedFit.from_stages(
            first_stage, fit, estimator=self, diagnostics=diagnostics + fit.diagnostics
        )


def _diagnose_strength(first_stage: FirstStage) -> list[Diagnostic]:
    """Return the notes on the instruments, or raise if they do not identify a coefficient."""
    design = first_stage.design
    names = design.endogenous_names
    diagnostics = [Diagnostic(Code.CONTROL_FUNCTION, terms=design.control_names, is_warning=False)]
    for name, f_statistic in zip(names, first_stage.strength.f_statistics.tolist(), strict=True):
        if not f_statistic >= _MIN_F_STATISTIC:
            condition = ", apart from the other endogenous variables" if names[1:] else ""
            raise IdentificationError(
                f"The effect of {name} is not identified: the instruments "
                f"({format_list(design.instrument_names)}) do not predict it{condition}. The "
                f"first-stage F is {f_statistic:.2f}, and below {_MIN_F_STATISTIC} no valid "
                "confidence interval is bounded. Use stronger instruments or more rows."
            )
        if f_statistic < _WEAK_F_STATISTIC:
            values = {"f_statistic": f_statistic, "threshold": _WEAK_F_STATISTIC}
            diagnostics.append(Diagnostic(Code.WEAK_INSTRUMENTS, terms=(name,), values=values))
    return diagnostics
