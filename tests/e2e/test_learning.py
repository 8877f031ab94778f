"""A whole node through its commands: real broker, real sandbox, tiny model."""

import json
import shutil
from statistics import fmean

import pytest
import transformers

from tests.tiny_models import build_model, save_model


def plain_function(folder):
    """What the model writes under plain transformers. Rewards do not care how it spells `x + 1`."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    task = "Define f: x plus one. (Task 5)\nYour code should pass this test:\nassert f(5) == 6"
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": task}], tokenize=False, add_generation_prompt=True
    )
    prompt = tokenizer(chat + "```python\n", return_tensors="pt")
    text = tokenizer.decode(model.generate(**prompt, max_new_tokens=16, do_sample=False)[0])
    names = {}
    exec(text.partition("```python\n")[2].partition("```")[0], names)
    return names["f"]


@pytest.mark.parametrize(("lora_rank", "rate"), [(0, 0.002), (8, 0.004)])
def test_reward_rises_and_eval_and_export_show_it(workplace, tiny_model, lora_rank, rate):
    training = ["--set", f"solver.lora_rank={lora_rank}", "--set", f"solver.learning_rate={rate}"]
    node = workplace.run("up", *workplace.settings, "--steps", 60, *training)
    metrics = workplace.metrics()
    assert workplace.steps() == list(range(1, 61))
    assert fmean(row["reward_mean"] for row in metrics[:3]) < 0.45
    assert fmean(row["reward_mean"] for row in metrics[-10:]) > 0.7
    assert (metrics[-1]["validation_start"], metrics[-1]["validation_pass_rate"]) == (0, 1)
    assert all(
        row["seconds"] > 0 and row["tokens_generated"] > 0 and row["foreign_groups"] == 0 for row in metrics
    )
    assert sum(line.startswith("step ") for line in node.out().splitlines()) == 60
    assert "on the tuned path" in node.err()

    report = workplace.report("eval", "--run-dir", "run", "--k", 8)
    assert (report["before"]["pass_at_1"], report["pass_at_1"], report["pass_at_k"]) == (0, 1, 1)
    assert report["n"] > 1
    assert report["interval"][0] < 1 == report["interval"][1]
    evidence = workplace.folder / report["out"]
    answers = [json.loads(line) for line in (evidence / "answers.jsonl").read_text().splitlines()]
    assert [(row["gain"], row["after"]["verdict"]) for row in answers] == [(1, "passed")] * report["n"]
    assert answers[0]["before"]["completion"] in (evidence / "changed.md").read_text()
    assert "validation tasks" in (evidence / "plot.svg").read_text()
    assert json.loads((evidence / "report.json").read_text())["gain"] == report["gain"]

    workplace.run("export", "--run-dir", "run", "trained")
    assert plain_function(tiny_model)(70) == 74
    assert plain_function(workplace.folder / "trained")(70) == 71
    assert len({path.stat().st_mode for path in (workplace.folder / "trained").iterdir()}) == 1
    assert "already exists" in workplace.run("export", "--run-dir", "run", "trained", status=2).err()


def test_a_moved_run_resumes_with_its_own_settings_and_refuses_another_model(workplace):
    workplace.run("up", *workplace.settings, "--steps", 3)
    first = workplace.metrics()
    workplace.run_dir = shutil.move(workplace.run_dir, workplace.folder / "moved")

    stored = (workplace.run_dir / "config.yaml").read_text()
    other = save_model(workplace.folder / "other", build_model("llama", seed=1))
    refusal = workplace.run("up", "--run-dir", "moved", "--steps", 5, "--model", other, status=2)
    assert "is another model" in refusal.err()
    assert (workplace.run_dir / "config.yaml").read_text() == stored

    node = workplace.run("up", "--run-dir", "moved", "--steps", 5, "--set", "solver.group_size=4")
    assert workplace.steps() == [1, 2, 3, 4, 5]
    assert workplace.metrics()[:3] == first
    assert "solver.group_size: 8 -> 4" in node.err()


def test_an_uncovered_architecture_trains_without_a_chat_template_and_long_prompts_are_counted(workplace):
    model = save_model(
        workplace.folder / "neox", build_model("neox", max_position_embeddings=100), template=None
    )
    with (workplace.folder / "tasks.jsonl").open("a") as tasks:
        for index in range(40):
            tests = '["assert f(1) == 2", "assert f(2) == 3"]'
            tasks.write(f'{{"id": "long-{index}", "prompt": "{"~" * 200}", "tests": {tests}}}\n')
    node = workplace.run("up", *workplace.settings, "--model", model, "--steps", 8)
    assert "plain transformers" in node.err()
    assert workplace.steps() == list(range(1, 9))
    assert sum(row["prompts_skipped"] for row in workplace.metrics()) > 0
    assert workplace.report("eval", "--model", model, "--tasks", "tasks.jsonl")["too_long"] > 0
