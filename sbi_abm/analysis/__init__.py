"""Studies that take several fits or many simulations: comparing methods, ranking models, checking a posterior."""
