"""What a run folder holds."""

import json

from support.jobs import read_tarball


def result(folder):
    return json.loads((folder / "result.json").read_text())


def model(folder):
    return read_tarball(folder / "model.tar.gz")


def seen(folder):
    """What the script REPORTS_WHAT_IT_SEES saw."""
    return json.loads(model(folder)["seen.json"])
