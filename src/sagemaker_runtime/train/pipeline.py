"""A job from its config files to its result file."""

from __future__ import annotations

import contextlib
import os
from typing import Callable

from sagemaker_runtime import log
from sagemaker_runtime.job import definition, variables
from sagemaker_runtime.job.definition import Job
from sagemaker_runtime.job.layout import Layout
from sagemaker_runtime.job.plan import Program
from sagemaker_runtime.outcome import results
from sagemaker_runtime.outcome.results import Outcome
from sagemaker_runtime.supervise import stops
from sagemaker_runtime.train import steps, summary


def run(layout: Layout, on_ready: Callable[[], object] = lambda: None) -> int:
    """Run the job in this process, and return its exit code.

    `on_ready` is called once stop signals are being handled.
    """
    with stops.handled():
        on_ready()
        observation = None
        try:
            with stops.interrupting():
                job = definition.load(layout)
                log.level = job.log_level
                summary.log_job(job)
                if job.settings.metrics or job.settings.profile:
                    from sagemaker_runtime.train.observation import Observation

                    observation = Observation(job)
                _train(job)
            outcome = Outcome(0)
        except BaseException as error:
            from sagemaker_runtime.outcome import exceptions

            outcome = exceptions.outcome_of(error, layout.code)
        else:
            _warn_of_empty_model(job)
        if observation:
            observation.finish(outcome)
        return results.report(layout, outcome)


def _train(job: Job) -> None:
    if job.framework_module:
        from sagemaker_runtime.train import framework

        steps.begin("train")
        framework.call(job.framework_module)
        return
    entry = steps.prepare(job, job.source, job.program)
    env = {**variables.of_job(job), **variables.for_python(job.layout.code)}
    steps.launch(job, Program(entry, job.arguments, env, job.layout.code))


def _warn_of_empty_model(job: Job) -> None:
    if job.cluster.current_host != job.cluster.leader:
        return
    with contextlib.suppress(OSError), os.scandir(job.layout.model) as content:
        if any(content):
            return
    log.warning(f"{job.layout.model} is empty, so there is no model to keep. Save to SM_MODEL_DIR.")
