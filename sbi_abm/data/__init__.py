"""A user's file, array or frame -> percent log returns."""

from sbi_abm.data.kinds import KINDS
from sbi_abm.data.read import read_assets, read_returns
from sbi_abm.data.sources import BUILT_IN

__all__ = ["BUILT_IN", "KINDS", "read_assets", "read_returns"]
