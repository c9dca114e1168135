"""The job options that `run`, `sweep` and `tune` share, and the `JobSpec` made of them."""

from __future__ import annotations

import argparse
import os
import re
import time
from pathlib import Path

from sagemaker_runtime.errors import ClientError, did_you_mean
from sagemaker_runtime.host import backends
from sagemaker_runtime.host.spec import DISTRIBUTION_KEYS, Channel, JobSpec
from sagemaker_runtime.job.hyperparameters import Verbatim


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", metavar="SCRIPT", help="the entry point")
    add(
        "-p",
        "--param",
        action="append",
        metavar="KEY=VALUE",
        help="a hyperparameter, kept as typed",
    )
    add(
        "-e",
        "--env",
        action="append",
        metavar="KEY[=VALUE]",
        help="a variable; KEY alone passes ours",
    )
    add("-c", "--channel", action="append", metavar="NAME=PATH", help="input data")
    add("--hosts", type=_count, metavar="N", help="how many hosts (default: 1)")
    add("--distribution", choices=DISTRIBUTION_KEYS, help="the launcher of a distributed job")
    add("--processes-per-host", type=_count, metavar="N", help="default: one a GPU, or 1")
    add("--backend", choices=backends.NAMES, help="where the job runs (default: local)")
    add("--out", type=Path, metavar="FOLDER", help="the run folder (default: runs/<job name>)")


def job_spec(options: argparse.Namespace) -> JobSpec:
    script = Path(os.path.abspath(options.job))
    if not script.exists():
        nearest = did_you_mean(script.name, (each.name for each in script.parent.glob("*")))
        raise ClientError(f"the script {options.job} does not exist.{nearest}")
    name = job_name(script.stem)
    spec = JobSpec(
        name=name,
        out=Path(os.path.abspath(options.out or Path("runs", name))),
        entry_point=script.name,
        source=str(script.parent),
        hyperparameters={
            key: Verbatim(text) for key, text in _pairs(options.param, "-p KEY=VALUE")
        },
        environment=dict(map(_variable, options.env or ())),
        channels=tuple(_channel(*pair) for pair in _pairs(options.channel, "-c NAME=PATH")),
        hosts=options.hosts or 1,
        distribution=options.distribution,
        processes_per_host=options.processes_per_host,
    )
    spec.settings(os.environ)
    return spec


def job_name(base: str) -> str:
    """Unique, sorted by time, and valid on SageMaker."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", base)[:30].strip("-") or "job"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _pairs(texts: list[str] | None, form: str) -> list[tuple[str, str]]:
    pairs = []
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not key or not equals:
            raise ClientError(f"{text!r} does not have the form {form}.")
        pairs.append((key, value))
    return pairs


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name:
        raise ClientError("a variable has no name. The form is -e KEY=VALUE.")
    if not equals and name not in os.environ:
        raise ClientError(f"-e {name}: no such variable is set here. Give it as -e {name}=VALUE.")
    return name, value if equals else os.environ[name]


def _channel(name: str, path: str) -> Channel:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", name) or name in (".", ".."):
        raise ClientError(f"channel {name!r}: a name is 1 to 64 letters, digits, '.', '-' or '_'.")
    source = os.path.abspath(os.path.expanduser(path))
    if not path or not os.path.exists(source):
        raise ClientError(f"channel {name}: {path} does not exist. Name a folder or a file.")
    return Channel(name, source)
