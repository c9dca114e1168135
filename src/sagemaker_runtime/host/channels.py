"""Delivers a job's channels to its hosts.

A local or mounted path is used in place: it is never copied, walked or cleaned up. Only Pipe mode
reads it. An S3 prefix is downloaded once for all the hosts that share the call.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

from sagemaker_runtime.host import pipefeed, s3prefix
from sagemaker_runtime.host.spec import Channel
from sagemaker_runtime.job.layout import Layout


class Mount(NamedTuple):
    source: Path
    target: Path
    """Relative to a job folder."""
    is_writable: bool


@contextlib.contextmanager
def delivered(
    channels: Sequence[Channel],
    layouts: Sequence[Layout],
    work: Path,
    on_fault: Callable[[str], object],
) -> Iterator[list[Mount]]:
    """Feed the pipes while this lasts. Yields what is left to link or mount in each job folder.

    Downloads go below `work`. `on_fault` is called from another thread if an epoch was
    cut short. The job must then fail.
    """
    mounts = []
    with contextlib.ExitStack() as feeds:
        for channel in channels:
            source = Path(channel.source)
            if channel.is_on_s3:
                source = work / "downloads" / channel.name
                s3prefix.download(channel, source)
            if channel.mode == "Pipe":
                files = pipefeed.files_in(source)
                for layout in layouts:
                    feeds.enter_context(pipefeed.Feed(layout, channel.name, files, on_fault))
            else:
                mounts.append(_mount(channel, source))
        yield mounts


def _mount(channel: Channel, source: Path) -> Mount:
    target = Layout(Path()).channel(channel.name)
    is_own_copy = channel.is_on_s3 and channel.mode == "File"
    if not os.path.isdir(source):
        target /= source.name
    return Mount(source, target, is_writable=is_own_copy or channel.access == "rw")


def link(mounts: Sequence[Mount], layout: Layout) -> None:
    """Mounting needs root, so plain processes get links. A link cannot be read-only."""
    for mount in mounts:
        path = layout.base / mount.target
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(mount.source)


def describe(channel: Channel) -> str:
    steps = ["downloaded"] if channel.is_on_s3 else []
    steps += ["fed through pipes"] if channel.mode == "Pipe" else []
    how = " and ".join(steps) or f"used in place, {channel.access}"
    return f"Channel {channel.name} ({channel.mode}): {channel.source}, {how}"
