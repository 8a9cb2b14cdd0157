"""Estimators, the training loop and the next-step network: the only home of torch."""
