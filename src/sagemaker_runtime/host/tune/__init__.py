"""The plan of `tune`, on Optuna. The `sweep` package runs it."""
