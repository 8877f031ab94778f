"""Against the real gensyn-genrl, in a network namespace whose only other peer is ours."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from filelock import FileLock

from common.machine import cache_folder
from tests.bridge.specimens import ADD, HINT, RIGHT, WRONG

ROOT = Path(__file__).resolve().parents[3]
VERSION = "0.3.0"
WHEEL_SHA256 = "74b2dfd453d7b60ba966848bc923beffcdb8bb503a824386f4ebfcba34d0e527"
ISOLATED = ["unshare", "-rn"]


@pytest.fixture
def genrl():
    """Its folder, in Waggle's cache. What is used of it needs only torch, hivemind and msgpack."""
    if find_spec("hivemind") is None:
        pytest.skip("the swarm extra is not installed")
    try:
        subprocess.run([*ISOLATED, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("there are no network namespaces here, and stock code listens on every interface")
    folder = cache_folder() / f"gensyn-genrl-{VERSION}"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                install(folder)
    except (OSError, subprocess.SubprocessError) as error:
        pytest.skip(f"gensyn-genrl {VERSION} could not be installed in {folder}: {type(error).__name__}")
    return folder


def install(folder):
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        pinned, target = Path(scratch, "pinned.txt"), Path(scratch, "target")
        pinned.write_text(f"gensyn-genrl=={VERSION} --hash=sha256:{WHEEL_SHA256}\n")
        options = ["--no-deps", "--only-binary=:all:", "--retries=1", "--disable-pip-version-check"]
        command = [sys.executable, "-m", "pip", "install", *options, "--target", target, "-r", pinned]
        subprocess.run(command, check=True, capture_output=True, timeout=90)
        target.rename(folder)


def meet(genrl, folder):
    environment = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{genrl}", "OMP_NUM_THREADS": "1"}
    command = [*ISOLATED, sys.executable, "-m", "tests.bridge.stock.meeting", folder]
    out, err = folder / "out", folder / "err"
    with out.open("w") as stdout, err.open("w") as stderr:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
        )
    try:
        assert process.wait(280) == 0, err.read_text()[-4000:]
    finally:
        with contextlib.suppress(ProcessLookupError):  # stock's DHT process and its daemon may be left
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return json.loads(out.read_text().splitlines()[-1])


def test_a_stock_node_forty_steps_away_and_ours_read_each_other_under_all_three_keys(genrl, tmp_path):
    seen = meet(genrl, tmp_path)
    question, test = f"Add two numbers.{HINT}assert add(1, 2) == 3", "\n" + "\n".join(ADD.tests)

    [payload] = seen["its_rollouts"]
    last = payload.pop("step")
    assert last >= 1043 and payload == {
        "peer": seen["us"],
        "types": ["Payload", "WorldState"],
        "md5_holds": True,
        "actions": [RIGHT, WRONG],
        "question": question,
        "test": test,
        "metadata": {"dataset": "mbpp"},
    }
    assert seen["its_proposals"] == [
        {
            "proposer_model": "Waggle",
            "proposal_question": question,
            "proposal_tests": test,
            "proposal_raw": "our ticket",
        }
    ]
    assert seen["its_feedback"] == [{"proposal_raw": "their ticket", "reward": [0, 1], "dataset": "proposer"}]

    assert [f"Add, at step {last}.", list(ADD.tests), [RIGHT, WRONG]] in seen["our_groups"]
    assert len({prompt for prompt, _, _ in seen["our_groups"]}) == len(seen["our_groups"])
    assert seen["our_proposals"] == [["Write a function is_even(n).", "their ticket"]]
    assert seen["our_feedback"] == [["our ticket", [1, 0]]]
    assert seen["senders"] == [[seen["stock"], False]] and seen["faults"] == 0
