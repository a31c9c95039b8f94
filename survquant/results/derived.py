"""The base of results that are computed from other results, and that hold no rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from survquant.data.sample import SampleInfo
from survquant.reporting.summary import Summary
from survquant.reporting.tables import PSEUDO_R_SQUARED_FIELD, format_level
from survquant.results.base import Results
from survquant.results.coefficients import Coefficients


@dataclass(frozen=True, eq=False, kw_only=True)
class Description:
    """Everything about named estimates at one level except their values."""

    level: float | str  # text for a difference between levels
    info: SampleInfo
    names: list[str]
    term_columns: dict[str, slice]
    default_indices: list[int]
    quantity: str
    title: str  # this and the next three are as in `Summary`
    left: dict[str, str]
    right: dict[str, str]
    notes: list[str]  # without `Coefficients._table_notes`

    @classmethod
    def from_results(cls, results: Coefficients) -> Description:
        """Describe `results`, from their summary."""
        if isinstance(results, DerivedCoefficients):
            return results._description
        summary = results.summary()
        return cls(
            level=results.q,
            info=results._info,
            names=list(results._names),
            term_columns=dict(results._term_columns),
            default_indices=results._default_indices,
            quantity=results._quantity,
            title=summary.title,
            left=summary.left,
            right={k: v for k, v in summary.right.items() if k != PSEUDO_R_SQUARED_FIELD},
            notes=[note for note in summary.notes if note not in results._table_notes],
        )

    def build_summary(self, tables: Sequence[pd.DataFrame], notes: Sequence[str]) -> Summary:
        """Return a summary in which `notes` precede those of this description."""
        all_notes = [*notes, *self.notes]
        return Summary(self.title, dict(self.left), dict(self.right), tables, all_notes)


@dataclass(eq=False, repr=False)
class DerivedCoefficients(Coefficients, Results):
    """Named estimates whose labels and summary fields are in a `Description`."""

    _description: Description

    @property
    def q(self) -> float | str:
        """The level; for a difference between levels, text such as "0.75 - 0.25"."""
        return self._description.level

    @property
    def nobs(self) -> int:
        """The number of rows used; after pooling, those of the first imputation."""
        return self._info.row_count

    @property
    def _info(self) -> SampleInfo:
        return self._description.info

    @property
    def _names(self) -> Sequence[str]:
        return self._description.names

    @property
    def _term_columns(self) -> Mapping[str, slice]:
        return self._description.term_columns

    @property
    def _default_indices(self) -> list[int]:
        return list(self._description.default_indices)

    @property
    def _quantity(self) -> str:
        return self._description.quantity

    @property
    def _outcome_scale(self) -> str:
        return self._description.left.get("Scale", "latent")

    def remove_data(self) -> None:
        """Do nothing, because these results hold no rows."""


def merge_levels(descriptions: Sequence[Description], label: str) -> Description:
    """Describe one result's levels together, under `label`. A note names its levels."""
    levels_by_note: dict[str, list[str]] = {}
    for description in descriptions:
        for note in description.notes:
            levels_by_note.setdefault(note, []).append(format_level(description.level))
    notes = [
        note
        if len(levels) == len(descriptions) or f"q={levels[0]}" in note
        else f"At q={', '.join(levels)}: {note}"
        for note, levels in levels_by_note.items()
    ]
    merged = _merge_descriptions(descriptions, notes)
    return replace(merged, level=label, left=merged.left | {"Quantile": label})


def merge_imputations(descriptions: Sequence[Description]) -> Description:
    """Describe the imputations at one level together, with the notes that they all have."""
    counts = Counter(note for description in descriptions for note in description.notes)
    notes = [note for note, count in counts.items() if count >= len(descriptions)]
    if len(notes) < len(counts):
        notes.append("Other notes differ between the imputations; see their summaries.")
    merged = _merge_descriptions(descriptions, notes)
    left = merged.left | {"Imputations": f"{len(descriptions):,}"}
    return replace(merged, title=f"Pooled {merged.title}", left=left)


def _merge_descriptions(descriptions: Sequence[Description], notes: list[str]) -> Description:
    left = _merge_fields([description.left for description in descriptions])
    right = _merge_fields([description.right for description in descriptions])
    return replace(descriptions[0], left=left, right=right, notes=notes)


def _merge_fields(fields: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return the range of each numeric field, and the distinct values of any other."""
    merged = {}
    for label in dict.fromkeys(label for item in fields for label in item):
        texts = [part for item in fields for part in item.get(label, "").split("; ") if part]
        ends = [end for text in texts for end in text.split(" to ")]
        numbers = {end: number for end in ends if (number := _parse_number(end)) is not None}
        if len(set(texts)) > 1 and numbers.keys() == set(ends):
            ends.sort(key=numbers.__getitem__)
            merged[label] = f"{ends[0]} to {ends[-1]}"
        else:
            merged[label] = "; ".join(dict.fromkeys(texts))
    return merged


def _parse_number(text: str) -> float | None:
    """Return the number in a field such as "1,200", "<0.001" or "56.4% (right)"."""
    match = re.fullmatch(r"<?(-?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?)%?(?: \(\w+\))?", text)
    return None if match is None else float(match[1].replace(",", ""))
