"""Quantile regression for censored outcomes."""

from survquant import datasets
from survquant.core.errors import IdentificationError, IdentificationWarning
from survquant.inference.bands import SupremumTest
from survquant.models.kaplan_meier import ConditionalKaplanMeier
from survquant.models.linear import CensoredQuantReg
from survquant.models.local import LocalCensoredQuantReg
from survquant.reporting.paper_table import Table
from survquant.reporting.summary import Summary
from survquant.results.absorbed import AbsorbedProcessResults, AbsorbedResults
from survquant.results.additive import AdditiveCurves, AdditiveResults
from survquant.results.derivative import AverageDerivative, AverageDerivativeCurves
from survquant.results.first_stage import FirstStageResults
from survquant.results.instrumented import InstrumentedProcessResults, InstrumentedResults
from survquant.results.kaplan_meier import KaplanMeierResults
from survquant.results.level_difference import LevelDifference
from survquant.results.linear import QuantileProcessResults, QuantileResults
from survquant.results.local import LocalQuantileResults
from survquant.results.marginal import MarginalCurves, MarginalResults
from survquant.results.paper_table import make_table
from survquant.results.penalized import RegularizedProcessResults, RegularizedResults
from survquant.results.pooled import PooledCurves, PooledResults, pool_results
from survquant.results.prediction import Prediction
from survquant.results.survival import SurvivalPrediction
from survquant.serialization.files import load

__version__ = "0.1.0"

__all__ = [
    "AbsorbedProcessResults",
    "AbsorbedResults",
    "AdditiveCurves",
    "AdditiveResults",
    "AverageDerivative",
    "AverageDerivativeCurves",
    "CensoredQuantReg",
    "ConditionalKaplanMeier",
    "FirstStageResults",
    "IdentificationError",
    "IdentificationWarning",
    "InstrumentedProcessResults",
    "InstrumentedResults",
    "KaplanMeierResults",
    "LevelDifference",
    "LocalCensoredQuantReg",
    "LocalQuantileResults",
    "MarginalCurves",
    "MarginalResults",
    "PooledCurves",
    "PooledResults",
    "Prediction",
    "QuantileProcessResults",
    "QuantileResults",
    "RegularizedProcessResults",
    "RegularizedResults",
    "Summary",
    "SupremumTest",
    "SurvivalPrediction",
    "Table",
    "datasets",
    "load",
    "make_table",
    "pool_results",
]
