"""The two ends of a `CreateTrainingJob` request: the real SDK, and the container that it starts."""

import json
import os

from support.processes import Run
from support.rigs import CHECKOUT, rig

ROLE = "arn:aws:iam::123456789012:role/training"
IMAGE = "123456789012.dkr.ecr.us-east-1.amazonaws.com/training:1"


def sdk_requests(folder, bucket, jobs):
    """The request that the SDK sends for each set of estimator arguments."""
    python = rig("sdk") / "bin/python"
    shared = {"role": ROLE, "image_uri": IMAGE, "instance_type": "ml.m5.large", "instance_count": 1}
    jobs = {name: {**shared, **job} for name, job in jobs.items()}
    (folder / "estimators.json").write_text(json.dumps({"bucket": bucket.name, "jobs": jobs}))
    config = {"SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}}}
    (folder / "sdk.yaml").write_text(json.dumps({"SchemaVersion": "1.0", **config}))
    env = {name: None for name in os.environ if name.lower().endswith("_proxy")}
    env["SAGEMAKER_USER_CONFIG_OVERRIDE"] = folder / "sdk.yaml"
    client = CHECKOUT / "test/cloud/sdk_client.py"
    run = Run([python, client, "estimators.json", "requests.json"], env=env, cwd=folder)
    try:
        assert run.wait(240) == 0, run.log
    finally:
        run.kill_tree()
    return json.loads((folder / "requests.json").read_text())


def lay_out(request, job, bucket):
    """Do to a job folder what SageMaker does to `/opt/ml`. The source stays on S3."""
    job.hyperparameters = request["HyperParameters"]
    job.env.update(request.get("Environment", {}), TRAINING_JOB_NAME=request["TrainingJobName"])
    job.env["AWS_REGION"] = "us-east-1"
    objects = {f"s3://{bucket.name}/{key}": data for key, data in bucket.contents().items()}
    default_mode = request["AlgorithmSpecification"]["TrainingInputMode"]
    for channel in request.get("InputDataConfig", ()):
        name, source = channel["ChannelName"], channel["DataSource"]["S3DataSource"]
        job.channels[name] = {
            "TrainingInputMode": channel.get("InputMode", default_mode),
            "S3DistributionType": source["S3DataDistributionType"],
            "RecordWrapperType": "None",
        }
        for uri, data in objects.items():
            if uri.startswith(source["S3Uri"]):
                path = job.base / "input/data" / name / uri[len(source["S3Uri"]) :].lstrip("/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
    return job
