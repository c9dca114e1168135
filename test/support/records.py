"""Reads what `train` recorded, and makes up records of jobs that cannot run here."""

import json

from sagemaker_runtime.observe import record

START = 1_700_000_000.0
LIMITS = {"cpu": 8, "memory": 64e9, "disk:output": 100e9, "shm": 8e9}
HEALTHY = {
    "cpu": 6,
    "iowait": 1,
    "running": 3,
    "blocked": 0,
    "memory": 8e9,
    "read": 5e7,
    "write": 0,
    "received": 0,
    "sent": 0,
    "disk:output": 20e9,
    "shm": 1e8,
}


def rows(path):
    """Read as a strict parser would: Python's also takes a bare NaN."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line, parse_constant=refuse) for line in lines if line.endswith("\n")]


def recorded(job, name):
    return rows(job.output / "data/sagemaker-runtime/algo-1" / f"{name}.jsonl")


def write_record(
    output, host="algo-1", seconds=600, metrics=None, end="Completed", reason=None, **changes
):
    """One sample a second. A change or a metric is a value, or a function of the second."""

    def at(value, second):
        return value(second) if callable(value) else value

    folder = output / record.FOLDER / host
    folder.mkdir(parents=True)
    metrics = metrics or {}
    start = {"format": 1, "job": "made-up", "host": host, "metrics": dict.fromkeys(metrics, "(.)")}
    events = [
        {"event": "start", "time": START - 60, **start},
        {"event": "limits", "time": START - 60, "limits": LIMITS},
        {"event": "phase", "time": START - 59, "name": "fetch"},
        {"event": "phase", "time": START - 50, "name": "install"},
        {"event": "phase", "time": START, "name": "train"},
    ]
    if end:
        ending = {"status": end, "exit_code": int(bool(reason)), "failure_reason": reason}
        events.append({"event": "end", "time": START + seconds, **ending})
    quantities = {**HEALTHY, **{key.replace("__", ":"): value for key, value in changes.items()}}
    samples = (
        {"time": START + second, **{key: at(value, second) for key, value in quantities.items()}}
        for second in range(1, seconds + 1)
    )
    values = (
        {"name": name, "value": record.finite(at(value, s)), "time": START + s, "host": host}
        for s in range(1, seconds + 1)
        for name, value in metrics.items()
    )
    for name, content in zip(record.FILES, (events, values, samples)):
        with open(folder / name, "w") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in content)
    return folder
