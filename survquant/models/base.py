"""How every model receives its data."""

from typing import Any, Self

from survquant.core.typing import Array
from survquant.data.arrays import build_sample_from_arrays
from survquant.data.formula import build_sample_from_formula, capture_namespace
from survquant.data.instrument_arrays import InstrumentArrays
from survquant.data.instrument_formula import parse_instruments
from survquant.data.instruments import has_instruments
from survquant.data.sample import Sample
from survquant.data.selection import absorb_intercept


class BaseModel:
    """A model of a censored outcome. `CensoredQuantReg` documents the parameters."""

    def __init__(
        self,
        endog: Any,
        exog: Any,
        status: Any = None,
        *,
        side: str = "right",
        limit: Any = None,
        entry: Any = None,
        upper: Any = None,
        landmark: Any = None,
        cause: Any = None,
        censored: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        groups: Any = None,
        absorb: Any = None,
        missing: str = "drop",
        endogenous: Any = None,
        instruments: Any = None,
    ) -> None:
        stacked = None
        if endogenous is not None or instruments is not None:
            stacked = InstrumentArrays.from_arguments(endog, exog, endogenous, instruments)
        self.sample = build_sample_from_arrays(
            endog,
            stacked.exog if stacked else exog,
            side,
            status=status,
            limit=limit,
            entry=entry,
            upper=upper,
            landmark=landmark,
            cause=cause,
            censored=censored,
            weights=weights,
            freq_weights=freq_weights,
            groups=groups,
            absorb=absorb,
            missing=missing,
        )
        if stacked:
            self.sample = stacked.build_sample(self.sample)
        self.sample = _absorb_effects(self.sample)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        status: Any = None,
        side: str = "right",
        limit: Any = None,
        entry: Any = None,
        upper: Any = None,
        landmark: Any = None,
        cause: Any = None,
        censored: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        groups: Any = None,
        absorb: Any = None,
        subset: Any = None,
        eval_env: Any = 0,
        missing: str = "drop",
    ) -> Self:
        """Build the model from a formula such as ``"Surv(np.log(time), event) ~ age + C(arm)"``.

        Rows with a missing value in any column used are dropped, and counted in the summary.

        Parameters
        ----------
        formula : str
            A patsy formula. Its left side is the outcome, ``Surv(outcome, observed)``,
            ``Surv(entry, exit, observed)`` for delayed entry, or ``Surv(lower, upper,
            type="interval")``, in which equal bounds are exact and a missing bound is open. On
            the right side, ``[w ~ z1 + z2]`` is an endogenous regressor with its instruments.
        data : DataFrame or dict
            The columns. The model keeps its own copy of those that it uses.
        status : str, Series or array, optional
            1 or True where the outcome was observed, if the formula has no ``Surv``.
        side : {"right", "left"}
            The side on which the outcome is censored.
        limit : float, str, Series, array or a pair of them, optional
            A known censoring point, or ``(lower, upper)``, on the scale of the formula's left side.
        entry, upper : str, Series or array, optional
            The entry times or the upper bounds, if they are not in ``Surv``.
        landmark : float, optional
            Condition on survival to this time, on the scale of the formula's left side. Rows that
            exit by then are dropped and counted.
        cause : int, str or list of them, optional
            For competing risks, the status code of the cause of interest.
        censored : int, str or list of them, optional
            With `cause`, the status code of censoring; by default 0. Every other code competes.
        weights : str, Series or array, optional
            Sampling weights. The results do not depend on their scale.
        freq_weights : str, Series or array, optional
            Counts of repeated rows, with a total of up to 20 million. The results are those of the
            repeated rows, but fitted values and residuals have one value for each row of `data`.
        groups : str, Series, array or a pair of them, optional
            Cluster labels, for standard errors and resampling. ``["firm", "year"]`` gives two-way
            clusters.
        absorb : str, Series or array, optional
            A factor whose categories, or units, each get a fixed effect instead of the intercept.
            Without `groups`, the units are the clusters. Only `CensoredQuantReg` supports it.
        subset : array-like, optional
            A boolean mask, or index labels, of the rows to use.
        eval_env : int or dict
            The stack depth at which to look up names that are not columns; or those names.
        missing : {"drop", "raise"}
            Whether a row with a missing value is dropped, or is an error.

        Returns
        -------
        model
        """
        namespace = capture_namespace(eval_env, depth=1)
        brackets = parse_instruments(formula)
        sample = build_sample_from_formula(
            brackets.formula if brackets else formula,
            data,
            namespace,
            side,
            subset,
            status=status,
            limit=limit,
            entry=entry,
            upper=upper,
            landmark=landmark,
            cause=cause,
            censored=censored,
            weights=weights,
            freq_weights=freq_weights,
            groups=groups,
            absorb=absorb,
            missing=missing,
        )
        sample = brackets.build_sample(sample) if brackets else sample
        return cls._from_sample(_absorb_effects(sample))

    @classmethod
    def _from_sample(cls, sample: Sample) -> Self:
        model = cls.__new__(cls)
        model.sample = sample
        return model

    @property
    def endog(self) -> Array:
        """The outcome in the rows used."""
        return _make_read_only_view(self.sample.collapse_rows(self.sample.endog))

    @property
    def exog(self) -> Array:
        """The design matrix of the rows used."""
        return _make_read_only_view(self.sample.collapse_rows(self.sample.exog))

    @property
    def status(self) -> Array:
        """True where the outcome was observed."""
        return _make_read_only_view(self.sample.collapse_rows(self.sample.status))

    @property
    def endog_names(self) -> str:
        """The outcome's name."""
        return self.sample.info.endog_name

    @property
    def exog_names(self) -> list[str]:
        """The names of the design matrix's columns."""
        return list(self.sample.design.names)


def _absorb_effects(sample: Sample) -> Sample:
    if sample.absorbed is None:
        return sample
    if has_instruments(sample):
        raise ValueError("absorb= does not support instruments. Put the factor in the formula.")
    return absorb_intercept(sample)


def _make_read_only_view(values: Array) -> Array:
    # The array itself stays writable, because numba compiles separately for read-only arrays.
    view = values.view()
    view.flags.writeable = False
    return view
