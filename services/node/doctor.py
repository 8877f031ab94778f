"""`waggle doctor`: checks this machine, and says how to fix what is wrong. It touches no run."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from common.config.gym import is_gym_source
from common.config.layers import load_config
from common.config.options import DEFAULT_RUN_DIR, IdentityFile, RunDir, Swarm
from common.config.schema import Config
from common.config.swarm import SwarmConfig
from common.errors import BadInput, WaggleError
from common.logs import notice, printable
from common.machine import available_memory, thread_budget
from services.node.broker_binary import INSTALL_ADVICE, broker_version, installed_broker
from services.node.child import python_command
from services.node.exits import explain_exit
from services.node.finding import Finding
from services.node.gym_extra import check_gym
from services.node.swarm_checks import check_extra, check_identity
from services.node.wording import size

# What a default run needs: at the least, and in comfort.
MEMORY_BYTES = (2e9, 6e9)
DISK_BYTES = (1e9, 2e9)
TORCH_SECONDS = 180
REINSTALL = "Install it again: delete .venv and run ./run.sh, or `pip install --force-reinstall torch`."


def doctor(run_dir: RunDir = DEFAULT_RUN_DIR, swarm: Swarm = None, identity: IdentityFile = None) -> None:
    """Check Python, memory, disk, torch, the broker, the sandbox and the extras, and say how to fix them."""
    config = _config(run_dir, swarm, identity)
    settings = config.swarm
    checks = {
        "python": lambda: check_python(sys.version_info[:3]),
        "memory": lambda: check_memory(available_memory()),
        "disk": lambda: check_disk(run_dir),
        "torch": check_torch,
        "broker": check_broker,
        "sandbox": check_sandbox,
        "gym": lambda: check_gym(any(map(is_gym_source, config.proposer.weights))),
        "swarm": lambda: check_extra(settings.enabled),
        "identity": lambda: check_identity(settings, run_dir),
    }
    problems = []
    for name, check in checks.items():
        finding = check()
        fix = f"\n{'':18}{finding.fix}" if finding.fix else ""
        print(printable(f"{finding.state:<8} {name:<8} {finding.fact}{fix}"), flush=True)
        if finding.state == "problem":
            problems.append(name)
    if problems:
        raise WaggleError(f"A node cannot run here until this is fixed: {', '.join(problems)}.")


def _config(run_dir: Path, swarm: bool | None, identity: str | None) -> Config:
    try:
        return load_config(run_dir=run_dir, swarm=swarm, identity=identity)
    except BadInput as error:  # the machine can be checked all the same
        notice(f"The run's config is left aside: {error}")
        return Config(
            swarm=SwarmConfig(enabled=bool(swarm), identity=identity and os.path.expanduser(identity))
        )


def check_python(version: tuple[int, ...]) -> Finding:
    fact = f"Python {'.'.join(map(str, version))} on {platform.system()} {platform.machine()}."
    if version[:2] > (3, 13):
        fix = "The pinned versions are for 3.10 to 3.13. Delete .venv and run `PYTHON=python3.13 ./run.sh`."
        return Finding("warning", fact, fix)
    return Finding("ok", fact)


def check_memory(available: int) -> Finding:
    fact = f"{size(available)} available."
    if available >= MEMORY_BYTES[1]:
        return Finding("ok", fact)
    return Finding(
        "warning" if available >= MEMORY_BYTES[0] else "problem",
        f"{fact} A default run can need {size(MEMORY_BYTES[1])}.",
        "Close other programs, raise the container's limit, or lower solver.token_budget.",
    )


def check_disk(run_dir: Path) -> Finding:
    place = run_dir.absolute()
    place = next(path for path in (place, *place.parents) if os.path.exists(path))
    if not (place.is_dir() and os.access(place, os.W_OK | os.X_OK)):
        return Finding("problem", f"A run cannot be written in {place}.", "Choose another --run-dir.")
    free = shutil.disk_usage(place).free
    fact = f"{size(free)} free in {place}."
    if free >= DISK_BYTES[1]:
        return Finding("ok", fact)
    return Finding(
        "warning" if free >= DISK_BYTES[0] else "problem",
        f"{fact} A default run's model and checkpoints can need {size(DISK_BYTES[1])}.",
        "Free some space, or choose another --run-dir.",
    )


def check_torch() -> Finding:
    """In a process of its own, since a broken torch can crash whatever imports it."""
    try:
        done = subprocess.run(
            python_command("services.node.torch_probe"),
            capture_output=True,
            errors="replace",
            timeout=TORCH_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Finding(
            "problem", f"torch did not load in {TORCH_SECONDS} seconds.", "Check the GPU's driver."
        )
    if done.returncode:
        words = done.stderr.strip().rpartition("\n")[2]
        return Finding(
            "problem", explain_exit("torch check", done.returncode, words, None).sentence, REINSTALL
        )
    return judge_torch(json.loads(done.stdout.splitlines()[-1]), bool(shutil.which("nvidia-smi")))


def judge_torch(probe: dict[str, Any], has_nvidia_driver: bool) -> Finding:
    if probe["accelerator"]:
        return Finding("ok", f"torch {probe['version']} trains on {probe['accelerator']}.")
    fact = f"torch {probe['version']} trains on the CPU, with {thread_budget(None)} threads."
    if not has_nvidia_driver:
        if problem := probe.get("kernels_problem"):
            return Finding("warning", f"{fact} Steps take about twice as long as they could.", problem)
        return Finding("ok", fact)
    if probe["cuda"]:
        fix = f"Check `nvidia-smi` and CUDA_VISIBLE_DEVICES. The driver must support CUDA {probe['cuda']}."
    else:
        fix = "This torch is a CPU build. Install a CUDA build of the same version, as pytorch.org describes."
    return Finding("warning", f"{fact} There is an NVIDIA driver, but torch finds no GPU.", fix)


def check_broker() -> Finding:
    if binary := installed_broker():
        return Finding("ok", f"nats-server {'.'.join(map(str, broker_version(binary)))} at {binary}.")
    fact = "There is no nats-server 2.9 or newer. `waggle up` will try to download one."
    return Finding("warning", fact, INSTALL_ADVICE)


def check_sandbox() -> Finding:
    from services.evaluator.isolation import describe_isolation

    isolation = describe_isolation()
    if isolation.complete:
        return Finding("ok", isolation.summary)
    if not isolation.in_force:
        fix = (
            "Check that the temporary folder (TMPDIR) can be written to, and that Python can start processes."
        )
        return Finding("problem", isolation.summary, fix)
    return Finding(
        "warning", isolation.summary, "Until then, run the node in a container or a virtual machine."
    )
