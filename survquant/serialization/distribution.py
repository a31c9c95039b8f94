"""The record of a conditional distribution, which results without rows cannot fit again."""

from collections.abc import Callable
from typing import Any

from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.linear.distribution.conditional import ConditionalDistribution, Stratum
from survquant.estimators.linear.distribution.tail import Tail
from survquant.estimators.linear.distribution.ties import Ties
from survquant.serialization.common import get_fields, select_keys
from survquant.storage.registry import Record

_TAIL_KEYS = ("ends", "hazards", "follow_up_end")


def encode_distribution(
    distribution: ConditionalDistribution[Any] | None, encode_fit: Callable[[Any], Record]
) -> Record | None:
    if distribution is None or not isinstance(distribution.fit.sample, RemovedSample):
        return None
    return get_fields(distribution, "recorded_range", "support") | {
        "fit": encode_fit(distribution.fit),
        "ties": get_fields(distribution.ties, "values", "steps"),
        "tails": [
            get_fields(stratum, "start", "stop") | get_fields(tail, *_TAIL_KEYS)
            for stratum, tail in distribution.tails.items()
        ],
    }


def decode_distribution(
    record: Record | None, decode_fit: Callable[[Record, Sample], Any], sample: Sample
) -> ConditionalDistribution[Any] | None:
    if record is None:
        return None
    tails = {
        Stratum(item["start"], item["stop"]): Tail(**select_keys(item, *_TAIL_KEYS))
        for item in record["tails"]
    }
    fit = decode_fit(record["fit"], sample)
    return ConditionalDistribution(
        fit, tails, record["recorded_range"], record["support"], Ties(**record["ties"])
    )
