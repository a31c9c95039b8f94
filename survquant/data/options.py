"""The keyword arguments that formula and array input share."""

from dataclasses import dataclass
from typing import Any

from survquant.data.absorbed import parse_absorb
from survquant.data.clusters import split_groups
from survquant.data.limits import split_limit


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleOptions:
    """The user's values, which `CensoredQuantReg` documents."""

    status: Any = None
    limit: Any = None
    entry: Any = None
    upper: Any = None
    landmark: Any = None
    cause: Any = None
    censored: Any = None
    weights: Any = None
    freq_weights: Any = None
    groups: Any = None
    absorb: Any = None
    missing: str = "drop"

    @property
    def outcome_settings(self) -> dict[str, Any]:
        """The fields of `OutcomeColumns` that apply to all rows."""
        return {"landmark": self.landmark, "cause": self.cause, "censored": self.censored}

    def split_roles(self, row_count: int) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the column or column name of each given role, and the absorbed factor's name."""
        columns = {"status": self.status, "entry": self.entry, "upper": self.upper}
        columns |= split_limit(self.limit)
        columns |= {"weights": self.weights, "freq_weights": self.freq_weights}
        columns |= split_groups(self.groups, row_count)
        columns["absorb"], names = parse_absorb(self.absorb)
        return {role: values for role, values in columns.items() if values is not None}, names
