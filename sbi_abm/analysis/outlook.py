"""A forecast as the command line gives it: risk by horizon, and the hidden series as they stand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sbi_abm.forecasting import risk
from sbi_abm.results import tables
from sbi_abm.results.findings import SEPARATOR
from sbi_abm.results.fit import Fit

KEPT_FROM_THE_FIT = ("model", "method", "estimate", "verdict", "findings", "returns", "seed")
COLUMNS = (
    "volatility: the standard deviation. var_1, var_5: value at risk, the 1% and 5% quantiles. es_1, es_5: expected "
    "shortfall, the mean below each. high_95: the 95% quantile."
)


@dataclass(frozen=True, eq=False)
class Outlook:
    """A fit, the paths of its `forecast`, and the horizons to tell of."""

    fit: Fit
    paths: np.ndarray
    horizons: list[int]

    @property
    def explanation(self) -> str:
        task = self.fit.task
        units = "percent" if task.model.is_built_in else "the data's units"
        kinds = {
            "returns": f"Returns are summed over the horizon, in {units}, so a loss is negative. ",
            "levels": "Levels are as they stand at the horizon. ",
        }
        return "".join(text for kind, text in kinds.items() if kind in task.kinds.values()) + COLUMNS

    @cached_property
    def risk(self) -> pd.DataFrame:
        return risk.by_horizon(self.paths, self.fit.task.kinds, self.horizons).reset_index()

    @property
    def shown(self) -> pd.DataFrame:
        """As text, with the digits that tell a level's quantiles apart. One series needs no column for its name."""
        table = tables.formatted(self.risk)
        places = self.risk.columns.drop(["series", "horizon", "volatility"])
        for row, volatility in self.risk["volatility"].items():
            if 0 < 10 * volatility < abs(self.risk.loc[row, "mean"]):
                decimals = max(0, 1 - int(np.floor(np.log10(volatility))))
                table.loc[row, places] = [f"{value:,.{decimals}f}" for value in self.risk.loc[row, places]]
        return table if len(self.fit.task.series) > 1 else table.drop(columns="series")

    @cached_property
    def hidden_now(self) -> pd.DataFrame:
        """By hidden series, at the data's last row. Only those that need no further training."""
        names = self.fit.forecaster.hidden_at_hand()
        last = self.fit.hidden(names).iloc[-1].to_numpy() if names else np.empty(0)
        return pd.DataFrame(last.reshape(-1, 3), pd.Index(names, name="series"), ["estimate", "low", "high"])

    @property
    def start(self) -> str:
        """The data's last row."""
        index = self.fit.forecaster.frame.index
        return tables.cell(index[-1]) if isinstance(index, pd.DatetimeIndex) else f"row {len(index):,}"

    def to_dict(self) -> dict:
        record = {name: value for name, value in self.fit.to_dict().items() if name in KEPT_FROM_THE_FIT}
        return record | {
            "after": self.start,
            "paths": len(self.paths),
            "forecast": self.risk.to_dict("records"),
            "hidden": self.hidden_now.to_dict("index"),
        }

    def to_csv(self) -> str:
        """With the verdict and the findings on every row."""
        verdict, findings = self.fit.verdict.status, SEPARATOR.join(self.fit.findings())
        return tables.to_csv(self.risk.assign(after=self.start, verdict=verdict, findings=findings))
