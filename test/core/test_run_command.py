"""`sagemaker-runtime run` on one local host."""

import functools
import json
import signal

import pytest

from support.jobs import (
    REPORTS_WHAT_IT_SEES,
    SAVES_ON_SIGTERM,
    WAIT_FOR_EVER,
    read_tarball,
    write_files,
)
from support.processes import is_alive, wait_until


def result(folder):
    return json.loads((folder / "result.json").read_text())


def test_a_job_gets_its_options_and_leaves_a_run_folder(cli, tmp_path):
    script = REPORTS_WHAT_IT_SEES + "print(open(os.environ['SM_CHANNEL_TRAIN'] + '/rows').read())"
    write_files(tmp_path, {"code/train.py": script, "data/rows": "first row"})
    options = ["-p", "python=3.10", "-p", "note=a=b c", "-e", "MODE=fast", "-c", "train=data"]
    run = cli("run", "code/train.py", *options)
    assert run.code == 0, run.log
    (folder,) = (tmp_path / "runs").iterdir()
    seen = json.loads(read_tarball(folder / "model.tar.gz")["seen.json"])
    assert seen["argv"] == ["--note", "a=b c", "--python", "3.10"]
    assert seen["env"]["MODE"] == "fast"
    assert seen["env"]["TRAINING_JOB_NAME"] == folder.name
    assert "first row" in run.out and "first row" in (folder / "logs/algo-1.log").read_text()
    assert "Status: Completed" in run.out and f"runs/{folder.name}/model.tar.gz" in run.out
    expected = {"format": 1, "status": "Completed", "exit_code": 0, "failure_reason": None}
    assert expected.items() <= result(folder).items()
    assert result(folder)["hyperparameters"] == {"python": "3.10", "note": "a=b c"}
    assert (tmp_path / "data/rows").read_text() == "first row"


def test_a_failure_ends_with_its_cause(cli, tmp_path):
    write_files(tmp_path, {"train.py": "raise ValueError('no labels')"})
    run = cli("run", "train.py", "--out", "out")
    assert run.code == 1
    assert "Cause:  ExecuteUserScriptError: ValueError: no labels (train.py, line 1)" in run.out
    assert result(tmp_path / "out")["status"] == "Failed"


def test_a_second_run_uses_the_edited_script_and_nothing_of_the_first(cli, tmp_path):
    for word in ("old", "new"):
        script = (
            f"import os; open(os.environ['SM_MODEL_DIR'] + '/{word}', 'w'); print(os.listdir())"
        )
        write_files(tmp_path, {"train.py": script, ".git/HEAD": "", "env/pyvenv.cfg": ""})
        run = cli("run", "train.py", "--out", "out")
        assert "['train.py']" in run.out
    assert list(read_tarball(tmp_path / "out/model.tar.gz")) == ["new"]


def test_no_secret_is_stored(cli, tmp_path):
    script = "import os, sys; print(sys.argv); sys.exit(os.environ['HF_TOKEN'])"
    write_files(tmp_path, {"train.py": script})
    cli("run", "train.py", "--out", "out", "-p", "api_key=sesame-1", "-e", "HF_TOKEN=sesame-2")
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert b"api_key" in stored and b"sesame" not in stored


def test_ctrl_c_stops_the_job_and_packs_its_model(cli, tmp_path):
    write_files(tmp_path, {"train.py": SAVES_ON_SIGTERM})
    run = cli("run", "train.py", "--out", "out", wait=False)
    run.wait_for_output("ready")
    assert "a job is running" in cli("run", "train.py", "--out", "out").log
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert result(tmp_path / "out")["status"] == "Stopped"
    assert read_tarball(tmp_path / "out/model.tar.gz") == {"checkpoint": b"saved"}


def test_closing_the_terminal_stops_the_job_and_packs_its_model(cli, tmp_path):
    write_files(tmp_path, {"train.py": SAVES_ON_SIGTERM})
    as_at_a_terminal = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    run = cli("run", "train.py", "--out", "out", wait=False, preexec_fn=as_at_a_terminal)
    run.wait_for_output("ready")
    run.send_signal(signal.SIGHUP)
    assert run.wait() == 143 and result(tmp_path / "out")["status"] == "Stopped"
    assert read_tarball(tmp_path / "out/model.tar.gz") == {"checkpoint": b"saved"}


def test_a_third_ctrl_c_kills_a_script_that_ignores_the_stop(cli, tmp_path):
    script = "import os, signal; print(os.getpid()); signal.signal(15, signal.SIG_IGN)\n"
    write_files(tmp_path, {"train.py": script + WAIT_FOR_EVER})
    run = cli("run", "train.py", "--out", "out", wait=False)
    for cue in ("ready", "Passed SIGTERM on", "once more to kill it"):
        run.wait_for_output(cue)
        assert is_alive(run.out.split()[0])
        run.send_signal(signal.SIGINT)
    assert run.wait() == 130 and result(tmp_path / "out")["status"] == "Stopped"
    assert not is_alive(run.out.split()[0])


def test_the_job_does_not_outlive_a_killed_command(cli, tmp_path):
    write_files(tmp_path, {"train.py": "import os; print(os.getpid())\n" + SAVES_ON_SIGTERM})
    run = cli("run", "train.py", wait=False)
    run.wait_for_output("ready")
    run.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(run.out.split()[0]), "the script to end")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian.py"], "Did you mean 'train.py'?"),
        (["train.py", "-p", "epochs"], "KEY=VALUE"),
        (["train.py", "-e", "NOT_SET_HERE"], "NOT_SET_HERE"),
        (["train.py", "-c", "train=nowhere"], "nowhere does not exist"),
        (["train.py", "-c", "../up=."], "a name is"),
        (["train.py", "-p", "sagemaker_runtime_args=flag"], "Did you mean 'flags'?"),
        (["train.py", "--out", "mine"], "not a run folder"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(cli, tmp_path, arguments, message):
    write_files(tmp_path, {"train.py": "", "mine/result.json": "{}"})
    before = sorted(tmp_path.rglob("*"))
    run = cli("run", *arguments)
    assert run.code != 0 and message in run.log and "Traceback" not in run.log
    assert sorted(tmp_path.rglob("*")) == before
