"""The Whisper example, for real. It needs the model hub, so only `tox -e whisper` runs it."""

import json
import shutil
import sys
import tarfile

import pytest

from support.rigs import CHECKOUT, need_program

LONG = 1200


@pytest.mark.timeout(3 * LONG)
def test_the_example_saves_a_model_that_transcribes(cli, spawn, tmp_path):
    need_program("espeak-ng")
    left_out = shutil.ignore_patterns("hub.env", "data", "runs")
    shutil.copytree(CHECKOUT / "examples/whisper", tmp_path, ignore=left_out, dirs_exist_ok=True)
    shutil.copy(tmp_path / "hub.env.example", tmp_path / "hub.env")
    assert spawn([sys.executable, "make_data.py", "data"], cwd=tmp_path).wait() == 0

    run = cli("run", "job.yaml", "--out", "out", wait=False)
    assert run.wait(LONG) == 0, run.log
    lines = (tmp_path / "out/metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["value"] for line in lines]
    print("losses:", losses)
    assert len(losses) == 8 and sum(losses[4:]) < sum(losses[:4])

    with tarfile.open(tmp_path / "out/model.tar.gz") as archive:
        archive.extractall(tmp_path / "model")
    heard = spawn([sys.executable, "code/transcribe.py", "model", "data/0.wav"], cwd=tmp_path)
    assert heard.wait(LONG) == 0, heard.log
    print("heard:", heard.out)
    assert "weather is nice today" in heard.out.lower()
