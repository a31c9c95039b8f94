"""What all results have in common."""

import copy
import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.design import Design
from survquant.data.sample import Sample
from survquant.storage import reduce_results
from survquant.storage.files import write_atomically


class Model(Protocol):
    """What results expose of the model that created them."""

    sample: Sample

    @classmethod
    def _from_sample(cls, sample: Sample) -> Self: ...
    @property
    def endog(self) -> Array: ...
    @property
    def exog(self) -> Array: ...
    @property
    def status(self) -> Array: ...
    @property
    def endog_names(self) -> str: ...
    @property
    def exog_names(self) -> list[str]: ...


class Results(ABC):
    """Results that can be saved. Each subclass has a codec in `serialization/`."""

    # Advice for the attributes that a class lacks. Those of its base classes apply too.
    _alternatives: ClassVar[Mapping[str, str]] = frozendict()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            for base in type(self).__mro__:
                if advice := vars(base).get("_alternatives", {}).get(name):
                    raise AttributeError(f"{type(self).__name__} has no {name}: {advice}.")
            return object.__getattribute__(self, name)  # raises the original AttributeError

    @property
    def _designs(self) -> list[Design]:
        """The designs that predictions use, in which `load` replaces the formula's functions."""
        return []

    @abstractmethod
    def remove_data(self) -> None:
        """Delete every row of the data from these results, in place, for example to share them.

        Estimates, inference, summaries and predictions for new data keep working. Whatever needs
        the rows, such as fitted values, the bootstrap or new effects, then raises a ValueError.
        The model and other results are unchanged. Category labels, spline knots, the grids of
        additive components and the covariates' means and covariances remain.
        """

    def save(self, path: str | os.PathLike[str], remove_data: bool = False) -> None:
        """Write the results to a file for `survquant.load`.

        An existing file is replaced only when the new one is complete.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        remove_data : bool
            Omit the rows of the data from the file, as `remove_data` does. These results keep them.
        """
        results = self
        if remove_data:
            results = copy.copy(self)
            results.remove_data()
        write_atomically(path, pickle.dumps(results, protocol=5))

    def __repr__(self) -> str:
        levels = f" at q={format_list(np.atleast_1d(self.q))}" if hasattr(self, "q") else ""
        return f"<{type(self).__name__}{levels}; see summary()>"

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))  # the default would go through `__reduce__`
        vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()  # no method modifies the objects that the copies share

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_results(self)
