"""Records of the values that several kinds of result contain."""

from collections.abc import Iterable

from survquant.core.diagnostics import Code, Diagnostic
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.storage.registry import Record


def get_fields(source: object, *names: str) -> Record:
    """Return the attributes `names`. They are keys of the format, and must not be renamed."""
    return {name: getattr(source, name) for name in names}


def select_keys(record: Record, *keys: str) -> Record:
    """Return the entries `keys` of `record`, as keyword arguments of a constructor."""
    return {key: record[key] for key in keys}


def encode_estimate(estimate: Estimate) -> Record:
    return get_fields(estimate, "value", "covariance_factor", "df", "draws", "multiplicity")


def decode_estimate(record: Record) -> Estimate:
    return Estimate(**record)


def encode_bootstrap_config(config: BootstrapConfig | None) -> Record | None:
    return None if config is None else get_fields(config, "n_boot", "multiplier", "seed")


def decode_bootstrap_config(record: Record | None) -> BootstrapConfig | None:
    return None if record is None else BootstrapConfig(**record)


def encode_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[Record]:
    return [
        get_fields(diagnostic, "level", "terms", "is_warning")
        | {"code": diagnostic.code.value, "values": dict(diagnostic.values)}
        for diagnostic in diagnostics
    ]


def decode_diagnostics(records: Iterable[Record]) -> list[Diagnostic]:
    return [
        Diagnostic(
            Code(item["code"]), item["level"], item["terms"], item["values"], item["is_warning"]
        )
        for item in records
    ]
