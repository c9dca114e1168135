"""Run by the SDK's own Python: submits estimators, and writes down the requests that it sent."""

import json
import sys

ESTIMATORS, REQUESTS = sys.argv[1:]


def stay_on_loopback(event, arguments):
    """Some of the SDK's calls ignore the endpoint variable."""
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise RuntimeError(f"the SDK tried to reach {arguments[0]}")


def main():
    import sagemaker
    from sagemaker.huggingface import HuggingFace
    from sagemaker.inputs import FileSystemInput, TrainingInput
    from sagemaker.pytorch import PyTorch

    with open(ESTIMATORS) as file:
        given = json.load(file)
    session, sent = sagemaker.Session(default_bucket=given["bucket"]), []
    session.sagemaker_client.meta.events.register(
        "before-call.sagemaker.CreateTrainingJob",
        lambda params, **_: sent.append(json.loads(params["body"])),
    )
    for job in given["jobs"].values():
        kind = {"PyTorch": PyTorch, "HuggingFace": HuggingFace}[job.pop("estimator", "PyTorch")]
        inputs = {
            name: (TrainingInput if "s3_data" in channel else FileSystemInput)(**channel)
            for name, channel in job.pop("inputs", {}).items()
        }
        kind(sagemaker_session=session, **job).fit(inputs or None, wait=False)
    with open(REQUESTS, "w") as file:
        json.dump(dict(zip(given["jobs"], sent)), file)


sys.addaudithook(stay_on_loopback)
main()
