"""Both ways to use TRL, as docs/trl.md gives them."""

import asyncio
import re
import shlex
from pathlib import Path
from statistics import fmean

import huggingface_hub.constants
import nats.errors
import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file
from trl import GRPOConfig, GRPOTrainer

from tests.tiny_models import ANSWERS, adding_tasks

PAGE = Path(__file__).parents[2] / "docs" / "trl.md"


def updates_in_newest_checkpoint(workplace):
    state = load_file(max(workplace.run_dir.glob("solver/checkpoints/step-*")) / "learner.safetensors")
    return {int(value) for key, value in state.items() if key.endswith(":step")}


def test_reward_rises_under_trl_and_a_resume_goes_on_from_there(workplace):
    trl = ["--set", "solver.learner=trl", "--set", "solver.trl.loss_type=sapo"]
    workplace.run("up", *workplace.settings, "--steps", 40, *trl)
    first = workplace.metrics()
    assert fmean(row["reward_mean"] for row in first[:3]) < 0.45
    assert fmean(row["reward_mean"] for row in first[-10:]) > 0.7
    assert (first[-1]["validation_start"], first[-1]["validation_pass_rate"]) == (0, 1)

    workplace.run("up", "--run-dir", "run", "--steps", 44, "--set", "solver.skip_flat_groups=false")
    metrics = workplace.metrics()
    assert (workplace.steps(), metrics[:40]) == (list(range(1, 45)), first)
    assert fmean(row["reward_mean"] for row in metrics[40:]) > 0.6
    assert all("entropy" in row for row in metrics[40:])
    assert updates_in_newest_checkpoint(workplace) == {sum("loss" in row for row in metrics)}


@pytest.mark.filterwarnings("ignore")
def test_the_documented_reward_function_feeds_a_grpo_trainer(workplace, broker, tiny_model, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("WAGGLE_NATS", broker.url)
    page, script = PAGE.read_text().replace("nats://127.0.0.1:4222", broker.url), {}
    exec(re.search(r"```python\n(.*?)\n```\n", page, re.DOTALL)[1], script)
    reward, tests = script["waggle_reward"], ["assert f(1) == 2", "assert f(5) == 6"]

    def is_answered():
        try:
            return asyncio.run(reward(["pass"], tests=[tests])) == [0]
        except nats.errors.NoRespondersError:
            return False

    assert not is_answered()
    evaluator = workplace.start(*shlex.split(re.search(r"^waggle (evaluator run .*) &$", page, re.M)[1]))
    workplace.wait_until(is_answered, evaluator)
    answers = [ANSWERS[1], ANSWERS[0], ANSWERS[0]]
    assert asyncio.run(reward(answers, tests=[tests, tests, []], setup=[None, "", ""])) == [0, 1, None]
    with pytest.raises(RuntimeError, match=r"bad field task\.tests"):
        asyncio.run(reward(answers[:1]))

    seen = []

    def witness(completions, **_):
        seen.extend(completion[-1]["content"] for completion in completions)
        return [None] * len(completions)

    task = adding_tasks()[0]
    chat = [
        {"role": "user", "content": f"{task['prompt']}\nYour code should pass this test:\n{task['tests'][0]}"}
    ]
    config = GRPOConfig(
        str(workplace.folder / "trl"),
        per_device_train_batch_size=48,
        num_generations=48,
        max_steps=1,
        temperature=0.6,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        disable_tqdm=True,
        report_to="none",
        save_strategy="no",
        logging_steps=1,
        max_completion_length=16,
    )
    tasks = Dataset.from_list([{"prompt": chat, "tests": task["tests"]}])
    trainer = GRPOTrainer(str(tiny_model), [reward, witness], config, tasks)
    # The tiny model was taught to answer after an opened fence, and knows no token to stop at but the last.
    tokenizer = trainer.processing_class
    tokenizer.chat_template += "{{ '```python\\n' }}"
    trainer.generation_config.eos_token_id = tokenizer(ANSWERS[0])["input_ids"][-1]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        trainer.train()
    finally:
        torch.set_num_threads(threads)

    right = fmean(answer.startswith("def f(x):\n    return x + 1\n") for answer in seen)
    logged = trainer.state.log_history[0]
    assert 0 < right < 1
    assert logged["rewards/waggle_reward/mean"] == pytest.approx(right)
    assert logged["grad_norm"] > 0
