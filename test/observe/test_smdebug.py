"""The real smdebug, with PyTorch, from a venv of its own."""

import json
import subprocess
import tarfile

import pytest

from support.jobs import write_files
from support.rigs import rig

HOOK = {
    "LocalPath": "/opt/ml/output/tensors",
    "HookParameters": {"save_interval": "1"},
    "CollectionConfigurations": [{"CollectionName": "weights"}],
}

TRAINS = """
import smdebug.pytorch, torch

model = torch.nn.Linear(4, 1)
hook = smdebug.pytorch.Hook.create_from_json_file()
hook.register_module(model)
for _ in range(3):
    model(torch.ones(2, 4)).sum().backward()
hook.close()
"""

READS = """
import sys
from smdebug.trials import create_trial
tensor = create_trial(sys.argv[1]).tensor("Linear_weight")
print(tensor.steps(), tensor.value(0).shape)
"""


@pytest.fixture
def python(monkeypatch):
    """smdebug's own interpreter. Jobs get its packages through their path."""
    monkeypatch.setenv("PYTHONPATH", str(next(rig("smdebug").glob("lib/*/site-packages"))))
    return rig("smdebug") / "bin/python"


def test_the_tensors_of_a_local_run_are_kept(cli, tmp_path, python):
    write_files(tmp_path / "code", {"train.py": TRAINS, "hook.json": json.dumps(HOOK)})
    run = cli("run", "code/train.py", "--out", "out", "-e", "SMDEBUG_CONFIG_FILE_PATH=hook.json")
    assert run.code == 0, run.log
    with tarfile.open(tmp_path / "out/tensors.tar.gz") as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    reading = [python, "-c", READS, write_files(tmp_path / "tensors", files)]
    assert "[0, 1, 2] (1, 4)" in subprocess.check_output(reading, text=True, timeout=90)


def test_sagemakers_config_is_found_and_an_exception_is_named(job, python):
    (job.config / "debughookconfig.json").write_text(json.dumps(HOOK))
    fails = "import smdebug.trials\nsmdebug.trials.create_trial(hook.out_dir).tensor('absent')"
    run = job.run(TRAINS + fails)
    assert run.code == 1
    assert "smdebug.exceptions.TensorUnavailable" in job.cause and "absent" in job.cause
    assert len(list((job.output / "tensors").rglob("*.tfevents"))) == 3
