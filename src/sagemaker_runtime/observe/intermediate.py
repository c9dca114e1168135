"""Mirrors the intermediate output folder to S3, from a process of its own."""

from __future__ import annotations

import os
import select
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Dict, Tuple

from s3transfer.manager import TransferManager

from sagemaker_runtime import aws, log

Versions = Dict[str, Tuple[int, int, int]]

_INTERVAL = 0.5
_LONGEST_DELAY = 10.0  # For a file that never stops changing, such as a log.
_THREADS = 8


class _Mirror:
    def __init__(self, folder: str, uri: str, region: str, endpoint: str) -> None:
        self._folder = folder
        self._bucket, self._prefix = aws.split_s3_uri(uri)
        client = aws.client("s3", region, endpoint, max_pool_connections=2 * _THREADS)
        self._transfers = TransferManager(client)
        self._seen: Versions = {}
        self._uploaded: Versions = {}
        self._waiting_since: dict[str, float] = {}
        self._errors: list[str] = []
        self._last_error = ""

    def sync(self, is_last: bool) -> None:
        """Upload what has changed and then come to rest. The last pass takes everything."""
        now, current = time.monotonic(), self._scan()
        changed = (name for name, version in current.items() if self._uploaded.get(name) != version)
        self._waiting_since = {name: self._waiting_since.get(name, now) for name in changed}
        due = [
            name
            for name, since in self._waiting_since.items()
            if is_last or self._seen.get(name) == current[name] or now - since > _LONGEST_DELAY
        ]
        self._seen, self._errors = current, []
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self._upload, due))
        if self._errors and (is_last or not self._last_error):
            self._last_error = self._errors[0]
            log.warning(self._last_error)

    def _scan(self) -> Versions:
        versions = {}
        for parent, _, names in os.walk(self._folder):
            for path in (os.path.join(parent, name) for name in names):
                try:
                    status = os.stat(path)
                except OSError:
                    continue
                if stat.S_ISREG(status.st_mode):
                    versions[path] = (status.st_mtime_ns, status.st_size, status.st_ino)
        return versions

    def _upload(self, path: str) -> None:
        if len(self._errors) >= _THREADS:  # S3 is out of reach. Do not hold the job for each file.
            return
        key = f"{self._prefix}/{os.path.relpath(path, self._folder)}"
        try:
            self._transfers.upload(path, self._bucket, key).result()
        except FileNotFoundError:
            return
        except Exception as error:
            self._errors.append(str(aws.explain(f"upload s3://{self._bucket}/{key}", error)))
        else:
            self._uploaded[path] = self._seen[path]
            del self._waiting_since[path]


def main(folder: str, uri: str, region: str, endpoint: str, *result_files: str) -> None:
    """Runs until there is anything to read on standard input, or one of the files exists."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A stop is when the last pass matters most.
    mirror = _Mirror(folder, uri, region, endpoint)
    while not (select.select([0], [], [], _INTERVAL)[0] or any(map(os.path.exists, result_files))):
        mirror.sync(is_last=False)
    mirror.sync(is_last=True)
