"""A request for one job, whatever the backend."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Mapping

from sagemaker_runtime import masking
from sagemaker_runtime.errors import ClientError
from sagemaker_runtime.job import cluster, definition, hyperparameters, settings
from sagemaker_runtime.job.settings import Settings

ENGINES = ("docker", "podman")
DISTRIBUTION_KEYS = {"mpi": cluster.MPI_KEY, "torchrun": cluster.TORCHRUN_KEY}
_SHORTEST_HIDDEN = 8


@dataclass(frozen=True)
class FileSystem:
    id: str
    type: str
    """`EFS` or `FSxLustre`."""
    directory: str


@dataclass(frozen=True)
class Cloud:
    """What only SageMaker needs to know."""

    role: str | None = None
    instance_types: tuple[str, ...] = ()
    output_path: str | None = None
    checkpoint_path: str | None = None
    region: str | None = None
    volume_size: int = 30
    spot: bool = False
    max_wait: float | None = None
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Channel:
    name: str
    source: str
    """An absolute path, or an `s3://` prefix."""
    mode: str = "File"
    access: str = "ro"
    file_system: FileSystem | None = None
    """Where SageMaker finds this channel. Other backends use `source`, which may then be empty."""

    @property
    def is_on_s3(self) -> bool:
        return self.source.startswith("s3://")


@dataclass(frozen=True)
class JobSpec:
    name: str
    out: Path
    """The run folder, absolute."""
    entry_point: str
    """Relative to the source."""
    source: str
    """The absolute path of a folder or a tarball, or an `s3://` URI."""
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Never stored."""
    channels: tuple[Channel, ...] = ()
    hosts: int = 1
    distribution: str | None = None
    processes_per_host: int | None = None
    metrics: Mapping[str, str] = field(default_factory=dict)
    profile: bool = False
    max_run: float | None = None
    image: str | None = None
    engine: str | None = None
    engine_options: tuple[str, ...] = ()
    cloud: Cloud = Cloud()
    launch: Mapping[str, Any] = field(default_factory=dict)
    """What only Slurm needs to know, as `backends.slurm.launch.read` returns it."""
    private_files: tuple[Path, ...] = ()
    """Files to keep out of the packed source, such as an env file."""

    def sent_hyperparameters(self, source: str) -> dict[str, str]:
        """The content of hyperparameters.json. `source` is where `train` will find the code."""
        values = {definition.PROGRAM_KEY: self.entry_point, definition.SOURCE_KEY: source}
        sent: dict[str, Any] = {**self.hyperparameters, **values}
        if self.distribution:
            sent[DISTRIBUTION_KEYS[self.distribution]] = True
        if self.processes_per_host:
            sent["sagemaker_mpi_num_of_processes_per_host"] = self.processes_per_host
        if self.metrics:
            sent["sagemaker_runtime_metrics"] = dict(self.metrics)
        if self.profile:
            sent["sagemaker_runtime_profile"] = True
        return {key: hyperparameters.encode(value) for key, value in sent.items()}

    def refuse_masks(self) -> None:
        """A line that we printed, pasted as it is, may collect a job but must not start one."""
        secrets = {k: v for k, v in self.hyperparameters.items() if masking.is_secret(k, str(v))}
        for name, value in (*self.environment.items(), *secrets.items()):
            if value == masking.MASK:
                raise ClientError(f"{name} is {value}, the mask of its value. Give the real one.")

    def digest(self) -> str:
        """Tells one job from another. Nothing secret goes into it."""
        parameters = masking.mask_named(self.hyperparameters)
        channels = {channel.name: channel.source for channel in self.channels}
        options = [self.entry_point, self.image, self.hosts, parameters, channels]
        return hashlib.sha256(ascii(hyperparameters.as_json(options)).encode()).hexdigest()[:20]

    def settings(self, inherited: Mapping[str, str]) -> Settings:
        """Check the job's settings as `train` will, and learn its secrets."""
        sent = self.sent_hyperparameters(self.source)
        parameters = {key: hyperparameters.decode(text) for key, text in sent.items()}
        environment = {**inherited, **self.environment}
        chosen = settings.read(parameters, environment)
        masking.learn(environment, chosen.secrets)
        masking.learn(parameters)
        self._hide_environment(public=" ".join([self.name, str(self.out), *sent.values()]))
        return chosen

    def _hide_environment(self, public: str) -> None:
        """Any value may be a secret. Hiding a short word or a number would only spoil the log."""
        for value in self.environment.values():
            is_text = not isinstance(hyperparameters.decode(value), (int, float))
            if is_text and len(value) >= _SHORTEST_HIDDEN and value not in public:
                masking.hide(value)
