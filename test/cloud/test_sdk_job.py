"""A job that the real SageMaker SDK made, run by our `train`."""

import json

from support.cloud import lay_out, sdk_requests
from support.jobs import REPORTS_WHAT_IT_SEES, write_files

SCRIPT = f"""{REPORTS_WHAT_IT_SEES}
from helpers.text import shout
print(shout(open(os.environ["SM_CHANNEL_TRAIN"] + "/rows.csv").read()))
"""


def test_the_sdks_request_and_tarball_run(tmp_path, bucket, job):
    write_files(
        tmp_path / "src", {"jobs/fit.py": SCRIPT, "jobs/helpers/text.py": "shout = str.upper"}
    )
    bucket.put("data/rows.csv", b"first row")
    estimator = {
        "entry_point": "jobs/fit.py",
        "source_dir": "src",
        "hyperparameters": {
            "epochs": 2,
            "lr": 1e-5,
            "python": "3.10",
            "note": 'it\'s a "red" $fox',
            "fp16": True,
            "sizes": [8, 16],
            "hf_token": "sesame-street",
        },
        "environment": {"MODE": "fast"},
        "inputs": {"train": {"s3_data": f"s3://{bucket.name}/data"}},
    }
    request = sdk_requests(tmp_path, bucket, {"job": estimator})["job"]

    run = lay_out(request, job, bucket).run()

    assert (run.code, job.results) == (0, ["success"]), run.log
    assert run.out == "FIRST ROW\n" and "sesame" not in run.log
    seen = json.loads((job.model_dir / "seen.json").read_text())
    assert dict(zip(seen["argv"][::2], seen["argv"][1::2])) == {
        "--epochs": "2",
        "--fp16": "True",
        "--hf_token": "sesame-street",
        "--lr": "1e-05",
        "--note": 'it\'s a "red" $fox',
        "--python": "3.10",
        "--sizes": "[8, 16]",
    }
    source = f"s3://{bucket.name}/{request['TrainingJobName']}/source/sourcedir.tar.gz"
    expected = {"MODE": "fast", "SM_MODULE_DIR": source, "SM_USER_ENTRY_POINT": "jobs/fit.py"}
    assert expected.items() <= seen["env"].items()
    assert json.loads(seen["env"]["SM_TRAINING_ENV"])["job_name"] == request["TrainingJobName"]
