"""Watches a job while it runs."""
