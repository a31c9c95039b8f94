"""What to call instead of an attribute that only another kind of results has."""


def _map_names(names: str, advice: str) -> frozendict[str, str]:
    """Map each of the space-separated `names` to `advice`, in which {name} stands for it."""
    return frozendict({name: advice.format(name=name) for name in names.split()})


_COEFFICIENT_NAMES = "params bse tvalues pvalues conf_int summary_frame t_test f_test wald_test"
_CURVE_NAMES = "predict_survival plot_survival"

ONE_LEVEL_ALTERNATIVES = _map_names(
    "compare_levels conf_band test_constant test_zero",
    "{name} needs several levels, as from fit(q=[0.25, 0.5])",
)
SEVERAL_LEVEL_ALTERNATIVES = _map_names(
    "t_test f_test wald_test wald_test_terms fittedvalues resid",
    "select one level first, as in at(q).{name}",
)
LINEAR_ALTERNATIVES = (
    _map_names(
        "estimate_treatment_effect estimate_marginal_quantiles decompose_gap",
        "{name} is a method of the model, CensoredQuantReg",
    )
    | _map_names("get_margeff", "call average_derivative()")
    | _map_names(
        "get_survival get_incidence predict_incidence",
        "call predict_survival(), which is one minus the cumulative incidence, or plot_survival()",
    )
)
PENALIZED_ALTERNATIVES = _map_names(
    "bse tvalues pvalues conf_int cov_params bootstrap get_prediction average_derivative additive "
    "plot_fit prsquared resid_martingale t_test f_test wald_test wald_test_terms compare_levels "
    "conf_band test_constant test_zero",
    "penalized estimates have no standard errors or p-values; use refit().{name}",
)
LOCAL_ALTERNATIVES = _map_names(
    _COEFFICIENT_NAMES, "a local fit has no coefficients; use average_derivative().{name}"
) | _map_names(
    _CURVE_NAMES,
    "for nonparametric survival curves, use ConditionalKaplanMeier",
)
KAPLAN_MEIER_ALTERNATIVES = (
    _map_names(
        _COEFFICIENT_NAMES,
        "Kaplan-Meier curves have no coefficients; use get_survival() for probabilities with "
        "intervals, or CensoredQuantReg to compare groups",
    )
    | _map_names(
        "bootstrap get_prediction",
        "use get_survival() for probabilities with intervals, or CensoredQuantReg for quantiles "
        "with intervals",
    )
    | _map_names("plot_survival", "call plot()")
)
POOLED_ALTERNATIVES = _map_names(
    f"predict get_prediction {_CURVE_NAMES}", "call {name} on the fit of each imputation"
) | _map_names(
    "average_derivative bootstrap",
    "call {name} on the fit of each imputation, and pass those results to pool_results",
)
