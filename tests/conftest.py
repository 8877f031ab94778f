import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from common.processes.imports import big_imports
from services.node.supervision.broker_binary import find_broker

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL would report each trainer that it builds
if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers share the cores. Where a test asks for more threads, they must not spin on another's.
    os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}

# On a busy machine, any example may be slow.
settings.register_profile("patient", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("patient")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with big_imports():
        return (yield)


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "e2e")


class Broker:
    """A real nats-server on a loopback port of its own, which a test may kill and start again."""

    def __init__(self, store, arguments=None):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"nats://127.0.0.1:{self.port}"
        self.store = store
        self.arguments = ["-js", "-sd", str(store)] if arguments is None else arguments
        self.process = None

    def start(self):
        command = [find_broker(), "-a", "127.0.0.1", "-p", str(self.port), *self.arguments]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for _ in range(6000):
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return
            except OSError:
                time.sleep(0.01)
        raise RuntimeError("nats-server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def broker(tmp_path_factory, monkeypatch):
    monkeypatch.delenv("WAGGLE_NATS_TOKEN", raising=False)
    server = Broker(tmp_path_factory.mktemp("broker"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def mbpp_path():
    path = SHARED_DATA / "mbpp.jsonl"
    if not path.exists():
        pytest.skip("MBPP is not in ../shared/data/mbpp.jsonl")
    return path


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.tiny_models import build_coder

    return build_coder(tmp_path_factory.mktemp("tiny-coder"))
