"""What mpirun calls in place of ssh to start its daemon on a host.

The daemon then has the image's search paths, and its ranks know their own host's socket.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import tempfile

from sagemaker_runtime import helper
from sagemaker_runtime.train.cluster import link, ssh


def install(
    socket_prefix: str, is_simulated: bool, cleanup: contextlib.ExitStack
) -> dict[str, str]:
    """Returns the variables that point Open MPI 4 and 5 at the agent."""
    # Not under TMPDIR: Open MPI splits the agent's path at spaces and colons.
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="smrt-", dir="/tmp"))
    arguments = (socket_prefix, folder if is_simulated else "")
    command = shlex.join(helper.command("train.cluster.agent", *arguments))
    with open(f"{folder}/agent", "w") as script:
        script.write(f'exec {command} "$@"\n')
    return dict.fromkeys(
        ("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"), f"/usr/bin/env sh {folder}/agent"
    )


def main(socket_prefix: str, simulated_tmp: str, *arguments: str) -> None:
    """`arguments` are ssh's: options, a host, and the words of a shell command."""
    count = next(n for n, word in enumerate(arguments) if not word.startswith("-"))
    options, host, daemon = arguments[:count], arguments[count], " ".join(arguments[count + 1 :])
    if "prted" in daemon:
        renamed = helper.command("train.cluster.rename", socket.gethostname(), host, daemon)
        daemon = shlex.join(renamed)
    command = f"export {link.ADDRESS_VARIABLE}={shlex.quote(socket_prefix + host)}; {daemon}"
    if simulated_tmp:
        os.environ["TMPDIR"] = tempfile.mkdtemp(dir=simulated_tmp)
        argv = ["/bin/sh", "-c", command]
    else:
        argv = [*ssh.client(), *options, "--", host, ssh.exports() + command]
    os.execv(argv[0], argv)
