"""A network for the density of a model's next period, given theta, the inputs and the past."""
