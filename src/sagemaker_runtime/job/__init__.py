"""What a job is: paths, config files, settings, arguments and variables."""
