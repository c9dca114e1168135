"""A sweep whose trials are SageMaker jobs."""

import yaml

from support.jobs import write_files
from support.sweeps import statuses


def test_each_trial_is_a_job_with_its_config_in_a_channel(cli, tmp_path, sagemaker, cloud_flags):
    grid = "base_config: base.yaml\ngrid: {lr: [1, 2]}"
    job = "entry_point: code/train.py\ncheckpoint_path: s3://shared/checkpoints"
    write_files(tmp_path, {"base.yaml": "lr: 0", "grid.yaml": grid, "job.yaml": job})
    sagemaker.first_status = "InProgress"
    command = ("sweep", "grid.yaml", "job.yaml", *cloud_flags, "--out", "out", "--no-wait")
    run = cli(*command)
    assert run.code == 0 and statuses(tmp_path / "out") == ["InProgress"] * 2, run.log
    objects = {
        f"s3://{sagemaker.bucket.name}/{k}": v for k, v in sagemaker.bucket.contents().items()
    }
    for request, lr in zip(sagemaker.requests, (1, 2)):
        (channel,) = request["InputDataConfig"]
        path = f"/opt/ml/input/data/{channel['ChannelName']}/config.yaml"
        assert request["HyperParameters"]["config"].strip('"') == path
        uri = channel["DataSource"]["S3DataSource"]["S3Uri"]
        assert yaml.safe_load(objects[uri + "config.yaml"]) == {"lr": lr}
        sagemaker.set_status("Completed", request["TrainingJobName"])
    assert len({request["CheckpointConfig"]["S3Uri"] for request in sagemaker.requests}) == 2
    collected = cli(*command)
    assert statuses(tmp_path / "out") == ["Completed"] * 2, collected.log
    assert len(sagemaker.requests) == 2
