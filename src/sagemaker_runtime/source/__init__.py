"""Fetches, unpacks and installs the user's code."""
