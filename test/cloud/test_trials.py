"""`sweep` and `tune` on SageMaker."""

import json
import signal

import pytest

from support.jobs import write_files


@pytest.fixture
def sweep(cli, cloud_flags, tmp_path):
    grid = "base_config: base.yaml\ngrid: {lr: [1, 2, 3]}"
    write_files(tmp_path, {"grid.yaml": grid, "base.yaml": "lr: 0", "data/rows": "1"})

    def run(*flags, **options):
        flags = [*cloud_flags, "-c", "train=data", "--out", "out", *flags]
        return cli("sweep", "grid.yaml", "code/train.py", *flags, **options)

    return run


def statuses(tmp_path):
    trials = json.loads((tmp_path / "out/result.json").read_text())["trials"]
    return [trial["status"] for trial in trials]


def test_trials_share_their_uploads_and_are_collected_later(sagemaker, sweep, tmp_path):
    sagemaker.first_status = "InProgress"
    run = sweep("--no-wait")
    assert run.code == 0, run.log
    assert run.log.count("Uploading the source") == run.log.count("Uploading channel train") == 1
    uploaded = sagemaker.bucket.contents()
    configs = sorted(data for key, data in uploaded.items() if key.endswith("/config.yaml"))
    assert configs == [b"lr: 1\n", b"lr: 2\n", b"lr: 3\n"] and len(uploaded) == 5
    assert len({job["CheckpointConfig"]["S3Uri"] for job in sagemaker.requests}) == 3
    for name in sagemaker.jobs:
        sagemaker.set_status("Completed", name)
    assert sweep("--no-wait").code == 0
    assert statuses(tmp_path) == ["Completed"] * len(sagemaker.jobs)


def test_a_sweep_goes_on_after_the_quota_stopped_it(sagemaker, sweep, tmp_path):
    sagemaker.quota = 2
    assert "ResourceLimitExceeded" in sweep().log
    sagemaker.quota = None
    assert sweep().code == 0
    assert statuses(tmp_path) == ["Completed"] * len(sagemaker.jobs)


def test_a_sweep_waits_for_its_own_trials_to_free_the_quota(sagemaker, sweep, tmp_path):
    sagemaker.first_status, sagemaker.quota = "InProgress", 2
    run = sweep(wait=False)
    run.wait_for_output("trials run 2 at a time")
    sagemaker.first_status, sagemaker.quota = "Completed", 3
    for name in list(sagemaker.jobs):
        sagemaker.set_status("Completed", name)
    assert run.wait() == 0, run.log
    assert statuses(tmp_path) == ["Completed"] * len(sagemaker.jobs)


def test_ctrl_c_stops_every_trial(sagemaker, sweep, tmp_path):
    sagemaker.first_status = "InProgress"
    run = sweep(wait=False)
    run.wait_for_output("Submitted", count=3)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert statuses(tmp_path) == ["Stopped"] * 3 and sagemaker.calls.count("StopTrainingJob") == 3


def test_a_search_reads_its_objective_from_cloudwatch(sagemaker, cli, cloud_flags, tmp_path):
    space = """
    objective: {metric: score, goal: maximize}
    metrics: {score: 'score=(\\d+)'}
    ranges: {n: {type: integer, min: 1, max: 2}}
    max_jobs: 2
    max_parallel_jobs: 1
    """
    write_files(tmp_path, {"space.yaml": space})
    sagemaker.first_status = "InProgress"
    run = cli("tune", "space.yaml", "code/train.py", *cloud_flags, "--out", "out", wait=False)
    for count in (1, 2):
        run.wait_for_output("Submitted", count)
        sagemaker.print(f"score={sagemaker.requests[-1]['HyperParameters']['n']}")
        sagemaker.set_status("Completed")
    assert run.wait() == 0, run.log
    assert json.loads((tmp_path / "out/result.json").read_text())["best"]["metrics"] == {"score": 2}


def test_a_dry_run_shows_the_channel_of_a_config_that_it_does_not_write(sagemaker, sweep, tmp_path):
    run = sweep("--dry-run")
    assert run.code == 0 and '"ChannelName": "sweep-config"' in run.out, run.log
    assert not (tmp_path / "out").exists() and not sagemaker.bucket.contents()


def test_a_masked_line_collects_but_does_not_submit(sagemaker, sweep, tmp_path):
    sagemaker.first_status = "InProgress"
    assert sweep("--no-wait", "-e", "HF_TOKEN=****").code == 1 and not sagemaker.requests
    assert "HF_TOKEN=****" in sweep("--no-wait", "-e", "HF_TOKEN=open-sesame").out
    for name in sagemaker.jobs:
        sagemaker.set_status("Completed", name)
    assert sweep("-e", "HF_TOKEN=****").code == 0
    assert statuses(tmp_path) == ["Completed"] * 3
