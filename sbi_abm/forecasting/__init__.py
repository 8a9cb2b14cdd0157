"""What follows from a fit and the past of its data: forecasts, backtests and hidden series."""
