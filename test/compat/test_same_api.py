"""Our `sagemaker_training` beside the real one: names, signatures and encoded data."""

import json
import pickle
import sys

import pytest

from support.rigs import rig

DESCRIBE = """
import importlib, inspect, json, pkgutil, sagemaker_training as package

def shape(value):
    if inspect.isfunction(value):
        taken = inspect.signature(value).parameters.values()
        return [[p.name, p.kind.name, str(p.default)] for p in taken if p.kind != p.KEYWORD_ONLY]
    return value if isinstance(value, (str, int, list, tuple)) else None

described = {}
for found in pkgutil.walk_packages(package.__path__, "sagemaker_training."):
    module = importlib.import_module(found.name)
    prefix = found.name.partition(".")[2]
    for name, value in vars(module).items():
        is_foreign = not getattr(value, "__module__", "sagemaker").startswith("sagemaker")
        if "._" in f".{prefix}.{name}" or inspect.ismodule(value) or is_foreign:
            continue
        described[f"{prefix}.{name}"] = shape(value)
        for member in dir(value) if inspect.isclass(value) and "pb2" not in prefix else ():
            if member == "__init__" or not member.startswith("_"):
                described[f"{prefix}.{name}.{member}"] = shape(getattr(value, member))
print(json.dumps(described))
"""
# The toolkit's own machinery, which docs/migration.md lists as absent.
INTERNALS = {
    "intermediate_output.tmp_dir_path",
    "mpi.MPI_FINISHED_STATUS_FILE",
    "mpi.get_dataparallel_exception_classes",
    "process.PIPE",
    "process.SM_TRAINING_COMPILER_PATHS",
    "process.run_async",
    "process.watch",
    "recordio.amount",
    "recordio.padding",
    "smdataparallel.MPI_FINISHED_STATUS_FILE",
    "trainer.SM_TRAINING_COMPILER_PATHS",
}

ENCODE = """
import pickle, sys, numpy as np, scipy.sparse
from sagemaker_training import encoders
arrays = [np.arange(3.0), np.array([[1.5, -2], [3, 1e-9]]), np.array([["a,b", 'c"d'], ["e", "f"]])]
types = ["application/json", "text/csv", "application/x-npy"]
matrix = np.array([[0, 2, 0], [1, 0, 3]])
made = {
    "encoded": [(encoders.encode(a, t), t, a.tolist()) for a in arrays for t in types],
    "records": [
        encoders.array_to_recordio_protobuf(kind(matrix.astype(dtype)), labels)
        for kind in (np.asarray, scipy.sparse.csr_matrix)
        for dtype in ("float32", "float64", "int64")
        for labels in (None, np.array([0.5, 1.0]))
    ],
}
pickle.dump(made, open(sys.argv[1], "wb"))
"""
DECODE = """
import io, pickle, sys
from sagemaker_training import encoders, record_pb2, recordio
made = pickle.load(open(sys.argv[1], "rb"))
for data, content_type, original in made["encoded"]:
    assert encoders.decode(data, content_type).tolist() == original
framed = recordio._read_recordio(io.BytesIO(made["records"][-1]))
rows = [record_pb2.Record.FromString(data) for data in framed]
assert list(rows[1].features["values"].int32_tensor.keys) == [0, 2]
assert list(rows[0].label["values"].float64_tensor.values) == [0.5]
"""


@pytest.fixture
def ask(job, spawn):
    def run(side, source, *arguments):
        python = rig("toolkit") / "bin/python" if side == "toolkit" else sys.executable
        asked = spawn([python, "-c", source, *arguments], env=job.env)
        assert asked.wait() == 0, asked.log
        return asked.out

    return run


def test_every_public_name_has_the_same_signature_or_value(ask):
    theirs, ours = (json.loads(ask(side, DESCRIBE)) for side in ("toolkit", "ours"))
    assert len(theirs) > 250 and set(theirs) - set(ours) == INTERNALS
    assert {name: shape for name, shape in theirs.items() if ours.get(name, shape) != shape} == {}


def test_encoded_data_is_the_same_and_each_reads_the_others(ask, tmp_path):
    for side in ("toolkit", "ours"):
        ask(side, ENCODE, tmp_path / side)
    ask("toolkit", DECODE, tmp_path / "ours")
    ask("ours", DECODE, tmp_path / "toolkit")
    assert pickle.loads((tmp_path / "ours").read_bytes()) == pickle.loads(
        (tmp_path / "toolkit").read_bytes()
    )
