"""The wait that lets `run` notice Ctrl-C."""

import sys


def test_a_wait_ends_though_a_signal_handler_outlasts_it(spawn):
    program = """
import signal, time
from sagemaker_runtime.supervise import stops
signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.3))
signal.setitimer(signal.ITIMER_REAL, 0.1)
print(stops.next_event(stops.Inbox(), 0.3))
"""
    run = spawn([sys.executable, "-c", program])
    assert (run.wait(30), run.out) == (0, "None\n")
