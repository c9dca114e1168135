"""Calls the function that `SAGEMAKER_TRAINING_MODULE` names."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import io
import os
import sys

from sagemaker_runtime import log
from sagemaker_runtime.errors import ClientError, did_you_mean


def call(reference: str) -> None:
    module_name, _, function_name = (part.strip() for part in reference.partition(":"))
    if not module_name or not function_name:
        raise ClientError(
            f"SAGEMAKER_TRAINING_MODULE is {reference!r}, but it must be module:function."
        )
    _behave_like_a_script()
    log.info(f"Calling {reference}")
    module = importlib.import_module(module_name)
    if not hasattr(module, function_name):
        nearest = did_you_mean(function_name, vars(module))
        raise ClientError(
            f"SAGEMAKER_TRAINING_MODULE: {module_name} has no {function_name!r}.{nearest}"
        )
    caller = os.getpid()
    try:
        getattr(module, function_name)()
    except SystemExit as leaving:
        if os.getpid() != caller:  # A fork of the framework's must not report the job's outcome.
            os._exit(leaving.code if isinstance(leaving.code, int) else bool(leaving.code))
        raise


def _behave_like_a_script() -> None:
    """The user's code may run in this very process: let it print live, and show a native crash."""
    if isinstance(sys.stdout, io.TextIOWrapper) and "PYTHONUNBUFFERED" not in os.environ:
        sys.stdout.reconfigure(line_buffering=True)
    os.environ.setdefault("PYTHONUNBUFFERED", "1")
    if not faulthandler.is_enabled():
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            faulthandler.enable()
