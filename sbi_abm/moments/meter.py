"""From a block of paths to the values of their moments."""

from collections import defaultdict

import numpy as np
import pandas as pd

from sbi_abm.errors import InputError
from sbi_abm.moments.definition import Definition, Layout, Measure
from sbi_abm.moments.own import OwnFunction
from sbi_abm.moments.precision import far_from_zero


class Meter:
    """Takes some moments of paths, with one call to each measure that they share."""

    def __init__(self, definitions: list[Definition], layout: Layout, inputs: pd.DataFrame | None) -> None:
        self.definitions = definitions
        self.layout = layout
        self.inputs = inputs
        self._columns: dict[Measure, list[int]] = defaultdict(list)  # that each measure fills
        for column, definition in enumerate(definitions):
            self._columns[definition.measure].append(column)
        self._keys = {
            measure: np.array([definitions[column].key for column in columns], np.int64)
            for measure, columns in self._columns.items()
        }

    def __call__(self, paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """From paths (n, series, longest) and their lengths (n,), an array (n, moments)."""
        values = np.empty((len(paths), len(self.definitions)))
        with np.errstate(all="ignore"):
            paths = self._with_inputs(paths, lengths)
            single = np.require(paths, np.float32, ["C", "W"])
            far = far_from_zero(paths, lengths)[:, :, None]
            precise = np.where(far, paths, single) if far.any() else single
            for measure, columns in self._columns.items():
                given = precise if isinstance(measure, OwnFunction) else single
                values[:, columns] = measure(given, lengths, self._keys[measure])
            if far.any():
                self._measure_without_level(values, precise - far * precise[:, :, :1], lengths)
        if not self.layout.is_single:  # each measure sees only the rows that it reads, but any row can fail a path
            counts = np.arange(paths.shape[2]) < lengths[:, None]
            not_finite = ~np.isfinite(single).all(axis=1)
            values[(counts & not_finite).any(axis=1)] = np.nan
        return values

    def _measure_without_level(self, values: np.ndarray, changes: np.ndarray, lengths: np.ndarray) -> None:
        """Takes the moments that ignore the level again, from `changes` since the start, which lose no digits."""
        columns = [column for column, definition in enumerate(self.definitions) if definition.ignores_level]
        if columns:
            meter = Meter([self.definitions[column] for column in columns], self.layout, self.inputs)
            values[:, columns] = meter(np.require(changes, np.float32, ["C"]), lengths)

    def _with_inputs(self, paths: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The paths with every row of the layout."""
        if self.inputs is not None and self.layout.inputs and paths.shape[1] == len(self.layout.series):
            longest = lengths.max(initial=0)
            if len(self.inputs) < longest:
                raise InputError(
                    f"The inputs ({', '.join(self.layout.inputs)}) have {len(self.inputs):,} rows, but the series "
                    f"have {longest:,}. Give a row of inputs for each period."
                )
            inputs = self.inputs.to_numpy(float)[:longest].T
            if not far_from_zero(inputs[None], np.array([longest])).any():
                inputs = inputs.astype(np.float32)
            inputs_of_each = np.broadcast_to(inputs, (len(paths), *inputs.shape))
            paths = np.hstack([paths[:, :, :longest], inputs_of_each])
        if self.layout.series and paths.shape[1] != len(self.layout.rows):
            raise InputError(f"Expected the series {', '.join(self.layout.series)}, but a path has {paths.shape[1]}.")
        return paths
