import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.speed import __main__ as speed
from benchmarks.speed import trl_probe
from benchmarks.speed.cases import case_config
from benchmarks.speed.report_cases import mismatch, paired_difference
from benchmarks.speed.results import Results
from benchmarks.speed.trl_trainer import build_trainer
from common.errors import BadInput
from services.proposer.sources import load_tasks
from services.solver.language.prompts import CodeFormat
from tests.tiny_models import write_adding_tasks

SMALL = ["solver.tasks_per_step=2", "solver.group_size=2", "solver.max_new_tokens=20", "threads=1"]


def test_both_sides_do_equal_work_on_the_same_tasks_and_prompts(tiny_model, tmp_path):
    command = [sys.executable, "-m", "benchmarks.speed", "compare", "--cases", "equal-work", "--untuned"]
    command += ["--model", tiny_model, "--tasks", write_adding_tasks(tmp_path / "tasks.jsonl")]
    command += ["--steps", "2", "--out", tmp_path / "out", *(f"--set={each}" for each in SMALL)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WAGGLE_")}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "Ratio: " in done.stdout

    ours, theirs = (
        json.loads((tmp_path / "out" / f"equal-work-{side}.json").read_text()) for side in ("waggle", "trl")
    )
    for one, other in zip(ours["steps"], theirs["steps"], strict=True):
        assert sorted(one["prompts"], key=str) == sorted(other["prompts"], key=str)
        assert one["tokens_trained"] == other["tokens_trained"] == 2 * 2 * 20
    assert len({prompt["task"] for step in ours["steps"] for prompt in step["prompts"]}) > 2

    theirs["steps"][1]["prompts"] = theirs["steps"][0]["prompts"]
    assert "step 2" in mismatch(ours, theirs)


@pytest.mark.filterwarnings("ignore")
def test_trl_reads_the_nodes_prompt_tokens_and_stops_at_the_fence(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda *_, **__: None, raising=False)
    source = str(write_adding_tasks(tmp_path / "tasks.jsonl"))
    config = case_config("as-used", str(tiny_model), source, 1, [*SMALL, "solver.temperature=0.1"])
    tasks, answers, read = load_tasks(source)[9:11], [], []

    def reward(completions, **_):
        answers.extend(completions)
        return [0.0] * len(completions)

    trainer = build_trainer(config, trl_probe.UNTUNED, tasks, reward, tmp_path)
    trainer.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: read.append(inputs[0]))
    trainer.train()
    tokenizer = trainer.processing_class
    prompts = [tuple(row[torch.cumsum(row != tokenizer.pad_token_id, 0) > 0].tolist()) for row in read[0]]
    assert prompts == [CodeFormat(tokenizer, frozenset()).prompt(task) for task in tasks for _ in range(2)]
    assert [answer.partition("```")[1:] for answer in answers] == [("```", "")] * 4


def test_a_finished_measurement_is_kept_unless_it_is_redone(tmp_path):
    results, values = Results(tmp_path), iter(range(3))

    def measure(size, redo=False):
        return results.measure("one", {"a": {"size": size}}, lambda _: {"value": next(values)}, redo)["value"]

    assert [measure(4), measure(4)] == [0, 0]
    with pytest.raises(BadInput, match=r"another a\.size"):
        measure(5)
    assert [measure(5, redo=True), measure(5)] == [1, 1]


def test_the_probe_keeps_what_is_faster_and_passes_over_what_fails():
    def update(tuning):
        by_size = {1: 9, 2: 7, 4: 6, 8: 5, 16: 8}[tuning["micro_batch"]]
        return by_size * {"fp32": 1, "mixed": 0.5, "bf16": 0.6}[tuning["precision"]]

    def sampling(tuning):
        return {"dynamic": 3, "static": 2, "paged": float("inf")}[tuning["cache"]]

    basics = {"gflops": {"fp32": 100, "bf16": 400}, "optimizer_seconds": {"plain": 2, "fused": 1}}
    changes = {"precision": "mixed", "micro_batch": 8, "cache": "static", "optimizer": "fused"}
    assert trl_probe.search(basics, 32, update, sampling) == trl_probe.UNTUNED | changes


def test_each_case_gives_trl_the_cache_that_is_fastest_at_its_own_work(tmp_path, monkeypatch):
    updates, given = [], {}

    def run_job(job, arguments, *_):
        if job.endswith("basics"):
            return {"gflops": {"fp32": 2, "bf16": 1}, "optimizer_seconds": {"fused": 1}}
        if job.endswith("update"):
            updates.append(str(arguments["tuning"]))
            return {"seconds": 1}
        paged = 1 if arguments["settings"]["solver"]["stop_early"] else 3
        return {"seconds": paged if arguments["tuning"]["cache"] == "paged" else 2}

    monkeypatch.setattr(trl_probe, "run_job", run_job)
    monkeypatch.setattr(speed, "measure_trl", lambda _, case, __, tuning, ___: given.update({case: tuning}))
    words = ["compare", "--out", str(tmp_path), "--tasks", "builtin", "--sides", "trl", "--trl-lora"]
    speed.compare(speed.parser().parse_args(words), Results(tmp_path))
    caches = {case: tuning["cache"] for case, tuning in given.items()}
    assert caches == {"equal-work": "dynamic", "as-used": "paged", "as-used-lora": "paged"}
    assert len(updates) == len(set(updates)) > 0

    probe, once = ["probe", *words[1:5]], updates.copy()
    speed.probe(speed.parser().parse_args([*probe, "--redo"]), Results(tmp_path))
    assert updates == 2 * once
    with pytest.raises(BadInput, match=r"another shared\.solver\.group_size"):
        speed.probe(speed.parser().parse_args([*probe, "--set", "solver.group_size=4"]), Results(tmp_path))


def test_the_interval_of_a_gain_is_paired_by_task():
    before = {str(task): task / 100 for task in range(100)}
    after = {task: reward + (0.3 if int(task) % 2 else 0.1) for task, reward in before.items()}
    # The gains have a standard deviation of 0.1, so their mean has one of 0.01.
    assert paired_difference(after, before) == pytest.approx((0.2, 0.1804, 0.2196), abs=0.003)


def test_a_setting_that_trl_could_not_follow_is_refused():
    with pytest.raises(BadInput, match=r"proposer\.curriculum=uniform"):
        case_config("as-used", "a/model", "builtin", 1, ["proposer.curriculum=adaptive"])
