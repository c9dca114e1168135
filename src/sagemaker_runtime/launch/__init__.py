"""Turns a program into a launch plan. Nothing here runs anything."""
