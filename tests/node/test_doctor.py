import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from common.config.swarm import SwarmConfig
from common.language.native.library import suits_processor
from services.bridge.identity import open_identity
from services.evaluator import isolation
from services.node import doctor, swarm_checks


def run_doctor(folder, **variables):
    command = [Path(sys.executable).with_name("waggle"), "doctor"]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    return done, {line.split()[1]: line for line in done.stdout.splitlines() if not line.startswith(" ")}


def test_every_part_is_checked_and_nothing_is_written(tmp_path):
    _, lines = run_doctor(tmp_path)
    assert " ".join(lines) == "python memory disk torch broker sandbox gym swarm identity"
    assert "p2pd daemon runs" in lines["swarm"]
    assert "trains on" in lines["torch"]
    assert "rlimits" in lines["sandbox"] or "incomplete" in lines["sandbox"]
    assert not list(tmp_path.iterdir())


def test_a_torch_that_crashes_is_a_finding_with_a_fix(tmp_path):
    (tmp_path / "torch.py").write_text("import os; os.abort()")
    done, lines = run_doctor(tmp_path, PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert lines["torch"].startswith("problem") and "crashed" in lines["torch"]
    assert "Install it again" in done.stdout
    assert "sandbox" in lines


@pytest.mark.parametrize(("gigabytes", "state"), [(1, "problem"), (4, "warning"), (16, "ok")])
def test_little_memory_comes_with_a_fix(gigabytes, state):
    finding = doctor.check_memory(gigabytes * 10**9)
    assert (finding.state, bool(finding.fix)) == (state, state != "ok")


def test_a_run_folder_below_a_file_is_a_problem(tmp_path):
    (tmp_path / "runs").touch()
    assert doctor.check_disk(tmp_path / "runs/main").state == "problem"


@pytest.mark.parametrize(("cuda", "fix"), [(None, "CPU build"), ("13.0", "must support CUDA 13.0")])
def test_a_gpu_that_torch_cannot_use_is_pointed_out(cuda, fix):
    probe = {"version": "2.13.0", "cuda": cuda, "accelerator": ""}
    assert fix in doctor.judge_torch(probe, has_nvidia_driver=True).fix
    assert doctor.judge_torch(probe, has_nvidia_driver=False).state == "ok"


def test_a_missing_compiler_is_pointed_out(monkeypatch):
    if not suits_processor() or torch.cuda.is_available():
        pytest.skip("The kernels are for x86-64 with AVX2")
    monkeypatch.setenv("CC", "/no/such/compiler")
    finding = doctor.check_torch()
    assert finding.state == "warning" and "apt install gcc" in finding.fix


@pytest.mark.parametrize(("in_force", "state"), [(("rlimits",), "warning"), ((), "problem")])
def test_an_incomplete_sandbox_is_named(monkeypatch, in_force, state):
    found = isolation.Isolation(in_force=in_force, missing=("Landlock (not in this kernel)",))
    monkeypatch.setattr(isolation, "describe_isolation", lambda: found)
    finding = doctor.check_sandbox()
    assert (finding.state, "Landlock" in finding.fact) == (state, True)


def test_a_missing_extra_is_a_problem_only_for_a_swarm(monkeypatch):
    monkeypatch.setitem(sys.modules, "hivemind", None)
    findings = [swarm_checks.check_extra(wanted) for wanted in (False, True)]
    assert [finding.state for finding in findings] == ["ok", "problem"]
    assert "setup.sh swarm" in findings[1].fix


@pytest.mark.parametrize(("content", "fact"), [(b"for another processor", "format"), (None, "No such file")])
def test_a_daemon_that_cannot_run_is_named(tmp_path, monkeypatch, content, fact):
    daemon = tmp_path / "p2pd"
    if content:
        daemon.write_bytes(content)
        daemon.chmod(0o755)
    monkeypatch.setattr(swarm_checks, "daemon_path", lambda: daemon)
    finding = swarm_checks.check_extra(wanted=True)
    assert finding.state == "problem" and fact in finding.fact and str(daemon) in finding.fact


def test_an_identity_is_checked_for_damage_and_for_who_may_read_it(tmp_path):
    swarm, identity = SwarmConfig(enabled=True), open_identity(tmp_path / "swarm.pem")
    finding = swarm_checks.check_identity(swarm, tmp_path)
    assert finding.state == "ok" and identity.peer_id in finding.fact
    identity.path.chmod(0o644)
    assert "chmod 400" in swarm_checks.check_identity(swarm, tmp_path).fix
    identity.path.write_bytes(b"")
    assert swarm_checks.check_identity(swarm, tmp_path).state == "problem"
