"""Results of `compare_levels`."""

from dataclasses import dataclass, replace

from survquant.data.transform import Transform
from survquant.inference.estimate import Estimate
from survquant.reporting.summary import Summary
from survquant.reporting.tables import build_coefficient_table, format_level, list_ratio_notes
from survquant.results.derived import DerivedCoefficients, Description, merge_levels


@dataclass(eq=False, repr=False)
class LevelDifference(DerivedCoefficients):
    """The estimates at one level minus those at another, from `compare_levels`.

    It has `params`, `bse`, `conf_int`, `cov_params`, `summary`, `summary_frame`, `plot` and the
    tests of a linear fit.
    """

    _difference: Estimate

    @property
    def _estimate(self) -> Estimate:
        return self._difference

    def _summarize_estimates(self, alpha: float, transform: Transform) -> Summary:
        table = build_coefficient_table(self._names, self._estimate, alpha, transform)
        notes = list_ratio_notes(transform) + self._table_notes
        return self._description.build_summary([table], notes)


def describe_difference(first: Description, second: Description) -> Description:
    """Describe the estimates at the `first` level minus those at the `second`."""
    label = f"{format_level(first.level)} - {format_level(second.level)}"
    merged = merge_levels([first, second], label)
    title = f"{merged.title}: Difference Between Levels"
    return replace(merged, quantity=f"{merged.quantity} difference", title=title)
