"""AWS's container modules, unchanged and with the real toolkit beside them, under our `train`."""

import signal

import pytest

from support.jobs import SAVES_ON_SIGTERM
from support.packages import OUR_PACKAGES, Venv
from support.rigs import need_namespaces, rig


@pytest.fixture
def container(job, tmp_path):
    def set_up(framework):
        packages = rig(f"{framework}-container").glob("lib/python*/site-packages")
        job.command = Venv(tmp_path / "venv", over=(*packages, OUR_PACKAGES)).train
        job.env["SAGEMAKER_TRAINING_MODULE"] = f"sagemaker_{framework}_container.training:main"
        job.resources = {"current_host": "127.0.0.1", "hosts": ["127.0.0.1"]}
        return job

    return set_up


frameworks = pytest.mark.parametrize("framework", ["pytorch", "tensorflow"])


@frameworks
def test_success(container, framework):
    job = container(framework).set(epochs=2)
    seen = job.seen()
    assert seen["argv"] == ["--epochs", "2"] and job.results == ["success"]
    assert {"pytorch": "MASTER_ADDR", "tensorflow": "S3_USE_HTTPS"}[framework] in seen["env"]


@frameworks
def test_failure(container, framework):
    job = container(framework)
    assert job.run("raise ValueError('no label')").code == 1
    assert job.cause == "ExecuteUserScriptError: ValueError: no label (train.py, line 1)"


@frameworks
def test_stop(container, framework):
    job = container(framework)
    run = job.start(SAVES_ON_SIGTERM)
    run.wait_for_output("ready\n")
    run.send_signal(signal.SIGTERM)
    assert run.wait() == 0 and (job.model_dir / "checkpoint").read_text() == "saved"


def test_a_tensorflow_trial_gets_a_model_folder_of_its_own_on_s3(container, bucket):
    job = container("tensorflow").set(
        model_dir=f"s3://{bucket.name}/models", sagemaker_region="us-east-1"
    )
    job.hyperparameters.update(_tuning_objective_metric="loss", lr="0.010")
    job.env["TRAINING_JOB_NAME"] = "trial-7"
    seen, folder = job.seen(), f"s3://{bucket.name}/models/trial-7/model"
    assert seen["argv"] == ["--lr", "0.010", "--model_dir", folder]
    assert seen["env"]["SM_HP_MODEL_DIR"] == folder


def test_the_pytorch_container_reaches_torchrun(container):
    need_namespaces()
    job = container("pytorch").set(sagemaker_torch_distributed_enabled=True)
    job.set(sagemaker_mpi_num_of_processes_per_host=2).env["PATH"] = (
        f"{rig('torch')}/bin:/usr/bin:/usr/sbin"
    )
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    job.run("import os; assert os.environ['RANK'] == '0', 'not first'", prefix=isolated)
    assert "rank 1 on 127.0.0.1: AssertionError: not first" in job.cause
