"""Runs each host as a container, through the docker or podman command."""

from sagemaker_runtime.host.backends.container.backend import ContainerBackend


def create(show_output: bool) -> ContainerBackend:
    return ContainerBackend(show_output)
