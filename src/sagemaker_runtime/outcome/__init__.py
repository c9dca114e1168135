"""From evidence to a cause, and from there to the result files."""
