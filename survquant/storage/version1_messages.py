"""The diagnostics that correspond to the sentences in version 1 files."""

import re
from collections.abc import Iterable

from survquant.storage.registry import Record

# Named groups are the diagnostic's values, except `terms`, which is the list as it was printed.
_PATTERNS = frozendict(
    level_beyond_sample=r"the level lies beyond all (?P<row_count>\S+) rows",
    smoothed_point_mass=r"the quantile lies in a heap of (?P<row_count>\S+) rows with the outcome "
    r"(?P<outcome>\S+), .*",
    exact_point_mass=r"the fit lies at a heap .*",
    degenerate_residuals=r"the fit is exact, .*",
    constant_columns=r"Constant, so left at zero: (?P<terms>.*)\.",
    duplicate_columns=r"Copies of another column, so left at zero: (?P<terms>.*)\.",
    selection_ignored=r"The terms were selected from (?P<column_count>\S+) columns .*",
    collinear_selection=r"Selected, but collinear with the others and left out: (?P<terms>.*)\.",
    level_not_identified=r"The data do not identify this level; .*",
    effect_not_identified=r"The data do not identify (?!this level;)(?P<terms>.*); what needs .*",
    effect_without_inference=r"Some standard errors are withheld; .*",
    steps_omitted=r"The derivative leaves out the steps in (?P<terms>.*)\.",
    region=r"The average is over the (?P<row_count>\S+) rows with (?P<terms>.*)\.",
    no_row_identified=r"Censoring hides the quantile at every row\.",
    rows_not_identified=r"(?P<fraction>\S+%) of the average rests on rows .*",
    rows_bias_effect=r"Such rows bias an effect, .*",
    locally_identified_levels=r".*Levels \w+ to (?P<level_at_95_percent>\S+) are identified at "
    r"95% of the rows, and \w+ to (?P<level_at_half>\S+) at half\.",
    contrast_not_identified=r"(?P<terms>.*): NaN, because censoring hides .*",
    sparse_rows_omitted=r"Rows with too few others .* the average for (?P<terms>.*)\.",
    partial_component=r"The component of (?P<terms>.*) is NaN where .*",
    weak_direction=r"No average derivative differs .*",
)


def migrate_messages(
    sentences: Iterable[str], level: float | None = None, *, is_warning: bool = True
) -> list[Record]:
    """Return the diagnostic records of `sentences`. An empty sentence has none."""
    records = []
    for sentence in sentences:
        for code, pattern in _PATTERNS.items():
            if match := re.fullmatch(pattern, sentence, re.DOTALL):
                groups = match.groupdict()
                terms = (groups.pop("terms"),) if "terms" in groups else ()
                values = {name: _parse_number(name, text) for name, text in groups.items()}
                records.append(
                    {"code": code, "level": level, "terms": terms, "values": values}
                    | {"is_warning": is_warning}
                )
    return records


def _parse_number(name: str, text: str) -> float:
    if name.endswith("_count"):
        return int(text.replace(",", ""))
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)
