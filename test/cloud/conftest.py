import json
import threading
import time

import boto3
import pytest

from support.cloud import IMAGE, ROLE
from support.jobs import write_files
from support.web import reply

GROUP = "/aws/sagemaker/TrainingJobs"


class SageMaker:
    """The three calls that we make. moto's jobs end at once, and cannot fail or be stopped."""

    def __init__(self, bucket, moto_url):
        self.bucket, self.logs = bucket, boto3.client("logs", endpoint_url=moto_url)
        self.requests, self.jobs, self.calls = [], {}, []
        self.first_status = "Completed"
        self.quota = None
        self.before = {}
        """Operation to a function that may return an error's status and code."""
        self.loses_answers = 0
        self._lock = threading.Lock()
        if not self.logs.describe_log_groups(logGroupNamePrefix=GROUP)["logGroups"]:
            self.logs.create_log_group(logGroupName=GROUP)

    def respond(self, http):
        operation = http.headers["X-Amz-Target"].partition(".")[2]
        body = json.loads(http.rfile.read(int(http.headers["Content-Length"])))
        self.calls.append(operation)
        answer = self.before.get(operation, lambda: None)()
        with self._lock:
            status, content = answer or getattr(self, operation)(body["TrainingJobName"], body)
        if operation == "CreateTrainingJob" and self.loses_answers:
            self.loses_answers -= 1
            return
        content = content if status == 200 else {"__type": content, "message": f"a {content}"}
        reply(http, status, json.dumps(content).encode(), content_type="application/json")

    def CreateTrainingJob(self, name, request):
        if self.quota is not None and len(self.jobs) >= self.quota:
            return 400, "ResourceLimitExceeded"
        if name in self.jobs:
            return 400, "ResourceInUse"
        self.requests.append(request)
        self.jobs[name] = {**request, "CreationTime": time.time() - 100}
        self.set_status(self.first_status)
        return 200, {"TrainingJobArn": name}

    def DescribeTrainingJob(self, name, _):
        return (200, self.jobs[name]) if name in self.jobs else (400, "ValidationException")

    def StopTrainingJob(self, name, _):
        if self.jobs[name]["TrainingJobStatus"] != "InProgress":
            return 400, "ValidationException"
        self.set_status("Stopped", name)
        return 200, {}

    @property
    def latest(self):
        return self.requests[-1]["TrainingJobName"]

    def set_status(self, status, name=None, **more):
        job = self.jobs[name or self.latest]
        times = {"TrainingStartTime": job["CreationTime"] + 10}
        times["TrainingEndTime"] = job["CreationTime"] + 70
        job.update({"TrainingJobStatus": status, "SecondaryStatus": status, **times, **more})

    def print(self, *lines, stream="algo-1-1700000000"):
        place = {"logGroupName": GROUP, "logStreamName": f"{self.latest}/{stream}"}
        listed = self.logs.describe_log_streams(
            logGroupName=GROUP, logStreamNamePrefix=place["logStreamName"]
        )
        if not listed["logStreams"]:
            self.logs.create_log_stream(**place)
        events = [{"timestamp": int(time.time() * 1000), "message": line} for line in lines]
        self.logs.put_log_events(**place, logEvents=events)

    def save(self, file, content):
        self.bucket.put(f"jobs/{self.latest}/output/{file}", content)


@pytest.fixture
def sagemaker(bucket, moto_url, serve, monkeypatch):
    """S3 and CloudWatch are moto's."""
    service = SageMaker(bucket, moto_url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER", serve(service.respond))
    return service


@pytest.fixture
def cloud_flags(bucket, tmp_path):
    write_files(tmp_path, {"code/train.py": ""})
    place = ["--backend", "sagemaker", "--output-path", f"s3://{bucket.name}/jobs"]
    return [*place, "--image", IMAGE, "--role", ROLE, "--instance-type", "ml.m5.large"]


@pytest.fixture
def submit(cli, cloud_flags):
    def run(*arguments, job="code/train.py", **options):
        return cli("run", job, *cloud_flags, "--out", "out", *arguments, **options)

    return run
