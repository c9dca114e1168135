"""A script for trials, and readers of a sweep's folder."""

import pytest

from support.jobs import write_files
from support.runs import result

SCORE = "metrics: {score: 'score=(\\S+)'}\nobjective: {metric: score, goal: maximize}\n"

# Reports its x as its score. The test steers it through files in the folder $CONTROL.
TRIAL = """
import os, pathlib, signal, sys, time

control, x = pathlib.Path(os.environ["CONTROL"]), sys.argv[sys.argv.index("-x") + 1]
checkpoint = pathlib.Path(os.environ["SM_MODEL_DIR"], "../checkpoints/saved").resolve()

def save(*_):
    while (control / "slow-to-stop").exists():
        time.sleep(0.01)
    checkpoint.write_text(x)
    sys.exit(0)

signal.signal(signal.SIGTERM, save)
if checkpoint.exists():
    print("resumed from", checkpoint.read_text())
with open(control / "starts", "a") as starts:
    print(x, file=starts)
while (control / f"hold-{x}").exists():
    time.sleep(0.01)
if x == "crash":
    print("score=1000")
    raise ValueError("diverged")
if x != "mute":
    print(f"score={x}")
pathlib.Path(os.environ["SM_MODEL_DIR"], "model").write_text(x)
"""


class Control:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "starts").touch()

    @property
    def starts(self):
        """The x of each run so far."""
        return (self.folder / "starts").read_text().split()

    def hold(self, *xs):
        for x in xs:
            (self.folder / f"hold-{x}").touch()

    def release(self):
        for path in [*self.folder.glob("hold-*"), *self.folder.glob("slow-to-stop")]:
            path.unlink()


@pytest.fixture
def control(tmp_path, monkeypatch):
    """Writes the trials' script as code/train.py, and steers it."""
    write_files(tmp_path, {"code/train.py": TRIAL})
    monkeypatch.setenv("CONTROL", str(tmp_path / "control"))
    control = Control(tmp_path / "control")
    yield control
    control.release()


def statuses(folder):
    return [trial["status"] for trial in result(folder)["trials"]]


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
