"""The warnings and summaries that the results of all effects share."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.effects.base import EffectContext
from survquant.reporting.messages import emit_diagnostics, render_diagnostics
from survquant.reporting.summary import Summary
from survquant.reporting.tables import build_inference_fields, build_summary, merge_level_fields


def get_levels(contexts: Sequence[EffectContext]) -> Array:
    """Return the level of each context."""
    return np.array([context.level for context in contexts])


def emit_effect_diagnostics(contexts: Sequence[EffectContext], *, is_error: bool) -> None:
    """Emit the diagnostics of all the levels at once."""
    diagnostics = [diagnostic for context in contexts for diagnostic in context.diagnostics]
    emit_diagnostics(diagnostics, get_levels(contexts), contexts[0].info.side, is_error=is_error)


def summarize_effect(
    title: str, contexts: Sequence[EffectContext], tables: list[pd.DataFrame], notes: list[str]
) -> Summary:
    """Return the summary of an effect at one level or several."""
    info = contexts[0].info
    levels = get_levels(contexts)
    fields = merge_level_fields(levels, [context.summary_fields for context in contexts])
    fields |= build_inference_fields(info, contexts[0].bootstrap_config)
    diagnostics = [diagnostic for context in contexts for diagnostic in context.diagnostics]
    notes = notes + render_diagnostics(diagnostics, levels, info.side)
    return build_summary(title, info, left=fields, tables=tables, notes=notes)
