"""Many jobs from one: a `Plan` chooses the trials, and the scheduler runs them on any backend."""
