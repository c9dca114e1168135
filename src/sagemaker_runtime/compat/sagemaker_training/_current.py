"""What the core needs and the toolkit's functions are not given: the job, and stop handling."""

from __future__ import annotations

import contextlib
import os
from typing import Iterator

from sagemaker_runtime import masking
from sagemaker_runtime.job import config, definition, settings
from sagemaker_runtime.job.definition import Job
from sagemaker_runtime.job.layout import Layout
from sagemaker_runtime.job.settings import Settings
from sagemaker_runtime.supervise import stops


def job() -> Job:
    from . import environment  # noqa: F401  (Outside a container, this makes a stand-in job.)

    return definition.load(Layout.current())


def job_settings() -> Settings:
    """For the functions that also work where there is no job."""
    layout = Layout.current()
    parameters = config.read_hyperparameters(layout) if layout.hyperparameters_file.exists() else {}
    chosen = settings.read(parameters, os.environ)
    masking.learn({**os.environ, **parameters}, chosen.secrets)
    return chosen


def region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("SAGEMAKER_REGION") or None


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    with stops.handled(), stops.interrupting():
        yield
