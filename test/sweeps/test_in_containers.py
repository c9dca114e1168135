"""A sweep whose trials are containers."""

import pytest

from support import runs
from support.containers import IMAGE, Containers
from support.jobs import write_files
from support.processes import BIN
from support.sweeps import stored_bytes

pytestmark = pytest.mark.xdist_group("containers")

SAVES_ITS_CONFIG = "import shutil, sys; shutil.copy(sys.argv[2], '/opt/ml/model/seen')"


def test_a_trials_config_reaches_its_container(spawn, tmp_path):
    containers = Containers(tmp_path, spawn)
    grid = "base_config: base.yaml\ngrid: {lr: [1, 2]}"
    files = {"code/train.py": SAVES_ITS_CONFIG, "base.yaml": "lr: 0\napi_key: sesame-1"}
    write_files(tmp_path, {**files, "grid.yaml": grid})
    command = ["unshare", "--net", BIN / "sagemaker-runtime", "sweep", "grid.yaml", "code/train.py"]
    command += ["--backend=container", "--engine=podman", f"--image={IMAGE}", "--out=out"]
    command += ["--engine-options=--memory=1g --network=none", "--max-parallel=2"]
    run = spawn(command, env=containers.env, cwd=tmp_path)
    assert run.wait() == 0, run.log
    assert runs.model(tmp_path / "out/trial-0002") == {"seen": b"lr: 2\napi_key: sesame-1\n"}
    assert b"sesame" not in stored_bytes(tmp_path / "out") and not containers.left_behind()
