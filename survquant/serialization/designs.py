"""The version 2 records of designs and covariate readers. Every key is part of the file format."""

from typing import Any

import numpy as np

from survquant.data.arrays import ArrayDesign
from survquant.data.design import Design, Term
from survquant.data.formula_design import FittedRows, FormulaDesign, RemovedRows
from survquant.data.instruments import ColumnRoles, InstrumentedDesign
from survquant.data.namespace import Namespace
from survquant.data.pickling import PickledValue
from survquant.data.reader import CovariateReader
from survquant.data.selection import SelectedDesign, Selection
from survquant.serialization.common import get_fields, select_keys
from survquant.serialization.version1_variables import restore_variables
from survquant.storage.registry import Record

_SELECTION_FIELDS = ("candidate_count", "selected_count", "unpenalized", "added_controls")
_TERM_FIELDS = ("name", "start", "stop", "is_categorical", "variables")


def encode_reader(reader: CovariateReader) -> Record:
    return get_fields(reader, "name", "labels", "column_indices", "patterns")


def decode_reader(record: Record) -> CovariateReader:
    return CovariateReader(**record)


def encode_design(design: Design) -> Record:
    if isinstance(design, ArrayDesign):
        return {"kind": "array"} | get_fields(design, "names", "constant_index", "constant_value")
    if isinstance(design, SelectedDesign):
        return {
            "kind": "selected",
            "full_design": encode_design(design.full_design),
            "column_indices": design.column_indices,
            "selection": design.selection and get_fields(design.selection, *_SELECTION_FIELDS),
        }
    if isinstance(design, InstrumentedDesign):
        return {
            "kind": "instrumented",
            "full_design": encode_design(design.full_design),
            "roles": get_fields(design.roles, "exogenous", "endogenous", "derived", "instruments"),
            "instrument_values": design.instrument_values,
        }
    assert isinstance(design, FormulaDesign)
    values = design.namespace.export_values(allow_columns=isinstance(design.rows, FittedRows))
    namespace = get_fields(design.namespace, "expressions", "row_counts")
    return get_fields(design, "right_side", "names") | {
        "kind": "formula",
        "terms": [get_fields(term, *_TERM_FIELDS) for term in design.terms],
        "namespace": namespace | {"values": _encode_values(values)},
        "rows": _encode_rows(design.rows),
    }


def decode_design(record: Record) -> Design:
    if record["kind"] == "selected":
        full_design = decode_design(record["full_design"])
        selection = record["selection"] and Selection(**record["selection"])
        return SelectedDesign(full_design, record["column_indices"], selection)
    if record["kind"] == "instrumented":
        full_design = decode_design(record["full_design"])
        roles = ColumnRoles(**record["roles"])
        return InstrumentedDesign(full_design, roles, record["instrument_values"])
    names = tuple(record["names"])
    if record["kind"] == "array":
        return ArrayDesign(names, record["constant_index"], record["constant_value"])
    terms = tuple(
        Term(**item | {"variables": tuple(item["variables"])}) for item in record["terms"]
    )
    stored = record["namespace"]
    values = _decode_values(stored["values"])
    namespace = Namespace(stored["expressions"], values, tuple(stored["row_counts"]))
    rows = _decode_rows(record["rows"])
    design = FormulaDesign(record["right_side"], names, terms, namespace, rows)
    if "version1_pickle" in stored:
        return restore_variables(design, stored["version1_pickle"])
    return design


def _encode_rows(rows: FittedRows | RemovedRows) -> Record:
    if isinstance(rows, FittedRows):
        return {"kind": "fitted"} | get_fields(rows, "columns", "probe_indices", "probe_exog")
    transforms = {name: [*map(_encode_values, items)] for name, items in rows.transforms.items()}
    record = get_fields(rows, "columns", "categories", "subterms", "row_dependent_terms")
    return record | {"kind": "removed", "transforms": transforms}


def _decode_rows(record: Record) -> FittedRows | RemovedRows:
    if record["kind"] == "fitted":
        return FittedRows(record["columns"], record["probe_indices"], record["probe_exog"])
    transforms = {key: [*map(_decode_values, items)] for key, items in record["transforms"].items()}
    fields = select_keys(record, "columns", "categories", "subterms", "row_dependent_terms")
    return RemovedRows(transforms=transforms, **fields)


def _encode_values(values: dict[str, Any]) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for name, value in values.items():
        if isinstance(value, PickledValue):
            version = value.bytecode_version
            records[name] = {"kind": "pickle", "content": value.content, "python": version}
        elif isinstance(value, np.ndarray) and value.dtype == np.longdouble != np.float64:
            # patsy accumulates in extended precision, whose layout differs between platforms.
            high = value.astype(float)
            records[name] = {"kind": "extended", "high": high, "low": (value - high).astype(float)}
        else:
            records[name] = {"kind": "data", "value": value}
    return records


def _decode_values(records: dict[str, Record]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, record in records.items():
        if record["kind"] == "pickle":
            values[name] = PickledValue(record["content"], record["python"])
        elif record["kind"] == "extended":
            values[name] = record["high"].astype(np.longdouble) + record["low"]
        else:
            values[name] = record["value"]
    return values
