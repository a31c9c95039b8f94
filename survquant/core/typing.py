"""Type aliases."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from numpy.typing import NDArray

type Array = NDArray[Any]
type Levels = float | Sequence[float] | Array
type LabeledVector = pd.Series | Array  # a Series for pandas input, an array otherwise
type LabeledMatrix = pd.DataFrame | Array
type TermNames = str | Sequence[str]
