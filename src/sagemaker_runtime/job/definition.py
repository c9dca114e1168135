"""The job: everything that SageMaker told this container, parsed once."""

from __future__ import annotations

import os
from typing import Any, Mapping, NamedTuple

from sagemaker_runtime import log, masking
from sagemaker_runtime.errors import ClientError
from sagemaker_runtime.job import arguments, cluster, config, machine, settings
from sagemaker_runtime.job.cluster import Cluster
from sagemaker_runtime.job.hyperparameters import is_reserved
from sagemaker_runtime.job.layout import Layout
from sagemaker_runtime.job.settings import Settings

PROGRAM_KEY = "sagemaker_program"
SOURCE_KEY = "sagemaker_submit_directory"
S3_OUTPUT_KEY = "sagemaker_s3_output"
LOG_LEVEL_KEY = "sagemaker_container_log_level"
_LEVEL_NAMES = {"DEBUG": 10, "INFO": 20, "WARN": 30, "WARNING": 30, "ERROR": 40, "CRITICAL": 50}


class Job(NamedTuple):
    layout: Layout
    name: str | None
    hyperparameters: dict[str, Any]
    """Those meant for the script."""
    reserved: dict[str, Any]
    """Those meant for the runtime."""
    channels: dict[str, Any]
    cluster: Cluster
    settings: Settings
    program: str | None
    source: str
    framework_module: str | None
    log_level: int
    region: str | None
    cpus: int
    gpus: int
    neuron_cores: int

    @property
    def arguments(self) -> list[str]:
        return arguments.render(self.hyperparameters, self.settings.args)


def load(
    layout: Layout,
    parameters: Mapping[str, Any] | None = None,
    channels: dict[str, Any] | None = None,
    resources: dict[str, Any] | None = None,
) -> Job:
    """Read the job from its folder and the environment. What is given replaces its file."""
    environ = dict(os.environ)
    masking.learn(environ)
    parameters = parameters or config.read_hyperparameters(layout)
    masking.learn(parameters)
    chosen = settings.read(parameters, environ)
    if chosen.secrets:
        masking.learn(environ, chosen.secrets)
        masking.learn(parameters)
    resources = resources or config.read_object(layout.resources_file)
    hosts = cluster.parse(resources, parameters, layout.resources_file)
    program = environ.get(PROGRAM_KEY.upper()) or parameters.get(PROGRAM_KEY)
    # Images bake these variables in as defaults, so here the hyperparameter wins.
    source = parameters.get(SOURCE_KEY) or environ.get(SOURCE_KEY.upper()) or layout.code
    level = parameters.get(LOG_LEVEL_KEY, environ.get(LOG_LEVEL_KEY.upper()) or log.INFO)
    return Job(
        layout=layout,
        name=environ.get("TRAINING_JOB_NAME"),
        hyperparameters={key: value for key, value in parameters.items() if not is_reserved(key)},
        reserved={key: value for key, value in parameters.items() if is_reserved(key)},
        channels=channels or config.read_object(layout.channels_file),
        cluster=hosts,
        settings=chosen,
        program=None if program is None else str(program),
        source=str(source),
        framework_module=environ.get("SAGEMAKER_TRAINING_MODULE") or None,
        log_level=_log_level(level),
        region=region(parameters),
        cpus=machine.cpus(),
        gpus=machine.visible_gpus() if hosts.instance_type == "local" else machine.gpus(),
        neuron_cores=machine.neuron_cores(hosts.instance_type),
    )


def region(parameters: Mapping[str, Any]) -> str | None:
    of_job = parameters.get("sagemaker_region") or os.environ.get("SAGEMAKER_REGION")
    return os.environ.get("AWS_REGION") or of_job or None


def _log_level(value: object) -> int:
    text = str(value).upper()
    if text.isdecimal():
        return int(text)
    if text not in _LEVEL_NAMES:
        raise ClientError(f"{LOG_LEVEL_KEY} is {value!r}, but it must be a level, such as 20.")
    return _LEVEL_NAMES[text]
