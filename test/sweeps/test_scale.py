"""A sweep's own work, counted and not timed. benchmarks/sweep_scale.py has the times."""

import runpy
import sys

from support.rigs import CHECKOUT


def test_each_further_trial_costs_the_same_number_of_calls():
    sweep_and_resume = runpy.run_path(str(CHECKOUT / "benchmarks/sweep_scale.py"))[
        "sweep_and_resume"
    ]

    def calls(trials):
        count = 0

        def on_event(frame, event, argument):
            nonlocal count
            count += event.endswith("call")

        sys.setprofile(on_event)
        try:
            sweep_and_resume(trials)
        finally:
            sys.setprofile(None)
        return count

    sweep_and_resume(10)  # Pays for the imports.
    small, medium, large = map(calls, (20, 60, 200))
    assert (large - medium) / 140 < 1.01 * (medium - small) / 40
