"""A user's file, array or frame -> percent log returns, or several series lined up by date.

`read` has the ways in, and each takes the same four steps:

1. `sources` opens the source as a `Table` of cells. A text is split by `layout` and `header`.
2. `assets` finds what the table holds: its `timeline`, its `stacks` of rows, and the best of its `columns`.
3. `series` reads one column. `inference` tells its kind, and `splits` finds moves that are not real.
4. `lineup` puts the series side by side, and says what was read.
"""

from sbi_abm.data.read import read_assets, read_returns, read_series

__all__ = ["read_assets", "read_returns", "read_series"]
