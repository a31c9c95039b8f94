"""The brackets of ``y ~ x + [w ~ z]``, which name endogenous regressors and their instruments."""

import re
from typing import Any, NamedTuple

import patsy

from survquant.core.text import format_list
from survquant.data.design import Term
from survquant.data.instruments import ColumnRoles, format_discrete_error, separate_instruments
from survquant.data.sample import Sample
from survquant.data.syntax import STRING_PATTERN, parse_formula, parse_terms, split_top_level

type _Factors = frozenset[str]  # identifies a term, in any order of its factors

_EXAMPLE = 'Write "y ~ x + [w ~ z1 + z2]", where w is endogenous and z1 and z2 are its instruments.'
# After an operand, ~ is not Python's inversion.
_BINARY_TILDE = re.compile(r"(\b(?!(?:else|if|and|or|not|in)\b)\w+|[)\]])\s*~")


class InstrumentFormula(NamedTuple):
    """A formula with brackets."""

    formula: str  # without brackets, and with the instruments as further terms
    endogenous: dict[_Factors, str]  # the name of each term
    instruments: dict[_Factors, str]

    def build_sample(self, sample: Sample) -> Sample:
        """Return the instrumented sample, given the sample of `formula`."""
        terms_by_name = {term.name: term for term in sample.design.terms}
        names = _list_terms(parse_formula(self.formula).right_side)
        terms = {factors: terms_by_name[name] for factors, name in names.items()}
        instruments = [terms[factors] for factors in self.instruments]
        # A term that is a function of a simpler one has no first stage of its own.
        candidates = [terms[factors] for factors in self.endogenous]
        candidates.sort(key=lambda term: (len(term.variables), term.name not in term.variables))
        endogenous: list[Term] = []
        for term in candidates:
            if not _find_sources(term, endogenous):
                _validate_endogenous_term(term)
                endogenous.append(term)
        for term in instruments:
            if sources := _find_sources(term, endogenous):
                raise ValueError(
                    f"The instrument {term.name} depends on the endogenous variable {sources[0]}. "
                    "An instrument must be exogenous."
                )
        others = [term for term in sample.design.terms if term not in endogenous + instruments]
        derived = [term for term in others if _find_sources(term, endogenous)]
        exogenous = [term for term in others if term not in derived]
        groups = (exogenous, endogenous, derived, instruments)
        return separate_instruments(sample, ColumnRoles(*map(_list_columns, groups)))


def parse_instruments(formula: Any) -> InstrumentFormula | None:
    """Return None if `formula` has no brackets other than those of Python expressions."""
    if not isinstance(formula, str) or ("[" not in formula and formula.count("~") < 2):
        return None
    left_side, *right_sides = split_top_level(formula, "~")[::2]
    if len(right_sides) != 1:
        return None
    parts = [part.strip() for part in split_top_level(right_sides[0], "[-+]")]
    indices = [i for i, part in enumerate(parts) if _declares_instruments(part)]
    if not indices:
        return None
    if len(indices) > 1:
        raise ValueError(
            "The formula has several brackets with instruments. Use one, as in "
            '"y ~ x + [w1 + w2 ~ z1 + z2]": every instrument enters every first stage.'
        )
    (index,) = indices
    try:
        endogenous, instruments = _parse_brackets(parts[index])
        summands = [_list_terms(part) for part in parts[::2] if part and part != parts[index]]
        parts[index] = f"({' + '.join(endogenous.values())})"
        regressors = _list_terms(" ".join(parts))
    except (patsy.PatsyError, SyntaxError, AssertionError) as error:  # patsy's tokenizer asserts
        raise ValueError(f"The formula is invalid. {_EXAMPLE}\n{error}") from None
    for factors, name in endogenous.items():
        if factors not in regressors:
            raise ValueError(f"The formula subtracts the endogenous term {name}. {_EXAMPLE}")
        if any(list(summand) == [factors] for summand in summands):
            raise ValueError(
                f"{name} is both outside the brackets, as exogenous, and inside them, as "
                "endogenous. Keep one."
            )
    for factors, name in instruments.items():
        if terms := [term for other, term in regressors.items() if factors <= other]:
            location = "" if factors in regressors else f", in {format_list(terms)}"
            raise ValueError(
                f"{name} is both an instrument and a regressor{location}. An "
                "instrument must be excluded from the outcome's equation. The exogenous regressors "
                "enter the first stage without being listed in the brackets."
            )
    right_side = " + ".join([" ".join(parts), *instruments.values()])
    return InstrumentFormula(f"{left_side}~ {right_side}", endogenous, instruments)


def _declares_instruments(summand: str) -> bool:
    code = re.sub(STRING_PATTERN, "_", summand)
    is_bare_list = code.startswith("[") and not re.search(r"\bfor\b|,", code)
    return is_bare_list or bool(_BINARY_TILDE.search(code))


def _parse_brackets(text: str) -> tuple[dict[_Factors, str], dict[_Factors, str]]:
    """Return the endogenous terms and the instruments in ``[w ~ z]``."""
    code = re.sub(STRING_PATTERN, "_", text)
    sides = split_top_level(text[1:-1], "~")[::2]
    if code.count("[") != code.count("]"):
        problem = "The brackets are not balanced"
    elif not (text.startswith("[") and text.endswith("]")):
        problem = "Instruments need square brackets, joined to the other terms by + alone"
    elif len(split_top_level(text[1:-1], ",")) > 1:
        problem = "Terms must be joined by +, not by commas,"
    elif len(sides) != 2:
        problem = "The brackets need exactly one ~"
    elif not all(terms := [_parse_side(side) for side in sides]):
        problem = f"There is no {'instrument after' if terms[0] else 'endogenous term before'} ~"
    else:
        return terms[0], terms[1]
    raise ValueError(f"{problem} in {text}. {_EXAMPLE}")


def _parse_side(text: str) -> dict[_Factors, str]:
    return _list_terms(parse_formula(f"y ~ {text}").right_side) if text.strip() else {}


def _list_terms(right_side: str) -> dict[_Factors, str]:
    """Return the name of each term other than the intercept."""
    return {
        frozenset(factor.name() for factor in term.factors): term.name()
        for term in parse_terms(right_side)
        if term.factors
    }


def _find_sources(term: Term, endogenous: list[Term]) -> list[str]:
    """Return the `endogenous` terms all of whose variables `term` reads."""
    return [other.name for other in endogenous if set(other.variables) <= set(term.variables)]


def _validate_endogenous_term(term: Term) -> None:
    if term.is_categorical:
        raise ValueError(format_discrete_error(term.name, "it is a factor"))
    if term.stop - term.start > 1 or not term.variables:
        raise ValueError(
            f"The endogenous term {term.name} must be one column that is computed from the data. "
            "Put the variable itself in the brackets, and its powers or interactions outside, as "
            'in "y ~ x + I(w**2) + w:x + [w ~ z]".'
        )


def _list_columns(terms: list[Term]) -> list[int]:
    return sorted(j for term in terms for j in range(term.start, term.stop))
