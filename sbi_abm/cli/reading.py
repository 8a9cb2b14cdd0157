"""The options that say how to read the data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Option

import sbi_abm as sa
from sbi_abm.cli.options import Inputs, SeriesNames, read_inputs, series_columns
from sbi_abm.errors import InputError, unknown

if TYPE_CHECKING:
    import pandas as pd

# By name, each asset's data, or the reason why it cannot be read.
Assets: TypeAlias = "dict[str, pd.Series | pd.DataFrame | InputError]"


@dataclass(frozen=True)
class Reading:
    column: Annotated[
        list[str] | None, Option(help="The column or asset to read; repeat it for several, or say all.")
    ] = None
    series: SeriesNames = None
    inputs: Inputs = None
    kind: Annotated[
        list[str] | None,
        Option(
            help="price, log-price, raw, volume, or log-return or simple-return, with -percent or not. Or NAME=KIND."
        ),
    ] = None
    start: Annotated[str | None, Option(help="The first date to use.")] = None
    end: Annotated[str | None, Option(help="The last date to use.")] = None
    dayfirst: Annotated[bool | None, Option("--dayfirst/--monthfirst", help="Where the dates do not settle it.")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark, where the numbers do not settle it.")] = None
    jumps: Annotated[str | None, Option(help="keep or drop a suspected split or slip of units.")] = None
    encoding: Annotated[str | None, Option(help="Of a text file that is not UTF-8, such as cp1252.")] = None

    def assets(self, source: str, task: "sa.Task") -> Assets:
        """By name, each asset's data for this task: a Series, or a frame where it has several series or inputs."""
        from sbi_abm.simulation.aligning import align

        if not task.series:
            raise InputError(f"The model {task.model.name!r} gives no series, so fit it from Python, to sa.Observed.")
        for name, column in series_columns(self.series).items():
            if column == "" and name in task.series:
                raise InputError(f"These simulations were made with the series {name!r}, so it cannot be left out.")
            if column != "" and name not in (*task.series, *task.model.inputs):
                raise unknown("series", name, [*task.series, *task.model.inputs])
        if self.inputs is None:
            return self.read(source, task.kinds, task.model.inputs if task.inputs is None else ())
        spelling = {name: self._options[name] for name in ("dayfirst", "decimal", "encoding")}
        given = task.replace(length=2, inputs=read_inputs(self.inputs, task.model, self.series, **spelling))
        frame, inputs = align(given, only_one(self.read(source, task.kinds)))
        return {source: frame.assign(**{name: inputs[name].to_numpy() for name in task.model.inputs})}  # type: ignore[index]

    def one(self, source: str, task: "sa.Task") -> "pd.Series | pd.DataFrame":
        return only_one(self.assets(source, task))

    def read(self, source: str, kinds: dict[str, str], inputs: tuple[str, ...] = ()) -> Assets:
        """Series of these kinds, "returns" or "levels" by name, and these inputs beside them."""
        from sbi_abm.reporting.terminal import note

        names = [*kinds, *inputs]
        columns = {name: series_columns(self.series).get(name) for name in names}
        read_as = dict.fromkeys(inputs, "raw") | self._kinds(kinds)
        if len(names) == 1 and (self.column or names[0] in ("returns", "levels")):
            kind = read_as.get(names[0])
            chosen = self.column or columns[names[0]]
            assets = sa.read_assets(source, chosen, kind=None if kind == "returns" else kind, **self._options)
        elif self.column:
            raise InputError("With several series or inputs, name each one's column with --series NAME=COLUMN.")
        else:
            # From a list, the reader takes no other column in place of a missing one.
            by_name = list(columns) if self.inputs and not any(columns.values()) else columns
            assets = {source: sa.read_series(source, by_name, kinds=read_as, **self._options)}
        for data in assets.values():
            note(data if isinstance(data, InputError) else data.attrs["read"])
        return assets

    def _kinds(self, kinds: dict[str, str]) -> dict[str, str]:
        """How to read each series. A bare --kind is that of the returns or, where there are none, of every series."""
        returns = [name for name, kind in kinds.items() if kind == "returns"]
        # Volume is left to the reader, which gives it a stationary form.
        read_as = {name: "raw" for name in kinds if name != "volume"} | dict.fromkeys(returns, "returns")
        for text in self.kind or ():
            name, _, kind = text.rpartition("=")
            read_as |= dict.fromkeys([name] if name else returns or kinds, kind)
        return read_as

    @property
    def _options(self) -> dict:
        return {name: getattr(self, name) for name in ("start", "end", "dayfirst", "decimal", "jumps", "encoding")}


def only_one(assets: Assets) -> "pd.Series | pd.DataFrame":
    first, *others = assets.values()
    if others or isinstance(first, InputError):
        raise InputError("This command takes one readable series. Choose it with --column.")
    return first
