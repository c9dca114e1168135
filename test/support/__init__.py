"""What the tests share: real processes, job folders, packages and outside components."""
