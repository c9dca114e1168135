"""Outside components. A test without its component is skipped, except in CI, where it fails."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
RIGS = Path(os.environ.get("TEST_RIGS") or CHECKOUT / ".rigs")


def need(is_present, what):
    if not is_present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_program(name):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"]))
    need(path, f"the program {name}")
    return path


def need_root():
    need(os.geteuid() == 0, "root")


def need_namespaces():
    need_root()
    probe = [need_program("unshare"), "--pid", "--fork", "--mount-proc", "--net", "true"]
    need(subprocess.run(probe, capture_output=True).returncode == 0, "the right to make namespaces")


def rig(name):
    """The folder that `make rigs` built from requirements/rigs/NAME.txt."""
    need((RIGS / name / ".ready").exists(), f"`make rigs RIGS={name}`")
    return RIGS / name
