"""Runs each host's `train` as a plain process: no Docker, no root and no AWS account."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any, Sequence

from sagemaker_runtime import masking
from sagemaker_runtime.host import jobfolder, packing, processes
from sagemaker_runtime.host.processes import HostCommand
from sagemaker_runtime.host.runfolder import Result, RunFolder
from sagemaker_runtime.host.spec import JobSpec
from sagemaker_runtime.job.cluster import SIMULATED_PORT_VARIABLE
from sagemaker_runtime.job.layout import BASE_VARIABLE, Layout
from sagemaker_runtime.supervise import stops

_TRAIN = (sys.executable, "-m", "sagemaker_runtime.train")
_OF_ANOTHER_JOB = ("SM_", "SAGEMAKER_PROGRAM", "SAGEMAKER_TRAINING_MODULE")


class LocalBackend:
    def __init__(self, show_output: bool) -> None:
        self._show_output = show_output
        self._running: dict[Path, stops.Inbox[Any]] = {}
        self._ended: stops.Inbox[tuple[JobSpec, Result | Exception]] = stops.Inbox()

    def plan(self, spec: JobSpec) -> str:
        return f"On {', '.join(host_names(spec))}: {masking.mask_command(_TRAIN)}"

    def start(self, specs: Sequence[JobSpec]) -> None:
        for spec in specs:
            with contextlib.ExitStack() as held:
                folder = RunFolder(spec.out)
                lock = held.enter_context(folder.claimed())
                commands = _lay_out(spec, folder, held)
                inbox = self._running[spec.out] = stops.Inbox()
                arguments = (spec, commands, inbox, lock, held.pop_all())
                threading.Thread(target=self._see_through, args=arguments, daemon=True).start()

    def poll(self, timeout: float) -> list[tuple[JobSpec, Result]]:
        ended = stops.next_event(self._ended, timeout)
        if ended is None:
            return []
        spec, result = ended
        del self._running[spec.out]
        if isinstance(result, Exception):
            raise result
        return [(spec, result)]

    def stop(self, spec: JobSpec) -> None:
        if spec.out in self._running:
            self._running[spec.out].put(processes.STOP)

    def _see_through(
        self,
        spec: JobSpec,
        commands: list[HostCommand],
        inbox: stops.Inbox[Any],
        lock: int,
        held: contextlib.ExitStack,
    ) -> None:
        result: Result | Exception
        try:
            with held:
                folder, started = RunFolder(spec.out), time.time()
                ending = processes.run(spec, commands, inbox, lock, self._show_output)
                result = jobfolder.collect(spec, folder, ending, started)
        except Exception as error:
            result = error
        self._ended.put((spec, result))


def create(show_output: bool) -> LocalBackend:
    return LocalBackend(show_output)


def host_names(spec: JobSpec) -> list[str]:
    """Several hosts need names that resolve, and that Open MPI does not take for one machine."""
    return ["algo-1"] if spec.hosts == 1 else [f"127.0.0.{2 + n}" for n in range(spec.hosts)]


def _lay_out(spec: JobSpec, folder: RunFolder, held: contextlib.ExitStack) -> list[HostCommand]:
    source = packing.snapshot(spec, folder.work / "sourcedir.tar.gz")
    env = {name: text for name, text in os.environ.items() if not name.startswith(_OF_ANOTHER_JOB)}
    if env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(
            map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep))
        )
    env.update({"TRAINING_JOB_NAME": spec.name, **spec.environment})
    env[SIMULATED_PORT_VARIABLE] = str(held.enter_context(_reserved_port()).getsockname()[1])
    names, commands = host_names(spec), []
    interface = "lo0" if sys.platform == "darwin" else "lo"
    for name in names:
        layout = Layout(folder.work / name)
        jobfolder.lay_out(spec, layout, jobfolder.resources(name, names, interface), source)
        jobfolder.link_inputs(spec, layout, folder)
        commands.append(HostCommand(name, _TRAIN, {**env, BASE_VARIABLE: str(layout.base)}, layout))
    return commands


def _reserved_port() -> socket.socket:
    """Bound but not listening: the kernel gives it to no one else, yet the job can listen on it."""
    placeholder = socket.socket()
    placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    placeholder.bind(("127.0.0.1", 0))
    return placeholder
