"""A user's file, array or frame -> percent log returns, or several series lined up by date."""

from sbi_abm.data.read import read_assets, read_returns, read_series

__all__ = ["read_assets", "read_returns", "read_series"]
