"""Turns a program into a launch plan. Nothing here starts a process."""
