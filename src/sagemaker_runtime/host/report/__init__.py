"""Reads what a job recorded, and shows it as one HTML page."""
