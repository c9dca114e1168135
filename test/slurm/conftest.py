import pytest

from support.slurm import running_slurm
from support.sweeps import control  # noqa: F401


@pytest.fixture(scope="session")
def cluster():
    with running_slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster, monkeypatch):
    """The cluster, at which all processes of the test are pointed. Its jobs end with the test."""
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    yield cluster
    cluster.cancel_all()
