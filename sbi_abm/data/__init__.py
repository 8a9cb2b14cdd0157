"""A user's file, array or frame -> percent log returns, or several series lined up by date."""

from sbi_abm.data.kinds import KINDS
from sbi_abm.data.pace import find_hole, period_of
from sbi_abm.data.read import read_assets, read_returns, read_series
from sbi_abm.data.sources import BUILT_IN

__all__ = ["BUILT_IN", "KINDS", "find_hole", "period_of", "read_assets", "read_returns", "read_series"]
