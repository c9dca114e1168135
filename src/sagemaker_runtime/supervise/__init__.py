"""Runs a plan: init duties, stop signals, the output relay and the hang watchdog."""
