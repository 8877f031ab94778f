"""On the same batch, our loss and gradient are those of TRL's own training step."""

import copy

import pytest
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from tests.language.oracle import (
    learn,
    lone_log_probabilities,
    make_learner,
    random_groups,
    relative_error,
    scored,
)
from tests.tiny_models import build_model, save_model

REWARDS = [[1.0, 0.0, 0.0, 0.2, 1.0], [0.5] * 5, [0.1, 1.0, 1.0, 1.0, 0.0]]
GROUPS = random_groups()


class Recorder(GRPOTrainer):
    """Keeps each update's loss and gradient. TRL computes advantages, masks and divisor itself."""

    def training_step(self, model, *arguments, **options):
        loss = super().training_step(model, *arguments, **options)
        self.last = float(loss), {name: p.grad.clone() for name, p in model.named_parameters()}
        return loss


def train_with_trl(folder, model, tokenizer, output, passes, **settings):
    def examples_for(prompts):
        seen = [0] * len(GROUPS)
        for prompt in prompts:
            yield int(prompt), seen[int(prompt)]
            seen[int(prompt)] += 1

    def replay(prompts, trainer):
        examples = [GROUPS[group][index] for group, index in examples_for(prompts)]
        return {
            "prompt_ids": [list(example.prompt) for example in examples],
            "completion_ids": [list(example.completion) for example in examples],
            "logprobs": [lone_log_probabilities(model, [example], 0.7).tolist() for example in examples],
        }

    def reward(prompts, **_):
        return [REWARDS[group][index] for group, index in examples_for(prompts)]

    config = GRPOConfig(
        output_dir=str(output),
        per_device_train_batch_size=15,
        num_generations=5,
        max_completion_length=40,
        num_iterations=passes,
        max_steps=passes,
        temperature=0.7,
        epsilon=0.2,
        epsilon_high=0.28,
        learning_rate=5e-4,
        lr_scheduler_type="constant",
        adam_beta2=0.99,
        max_grad_norm=1e9,
        disable_dropout=True,
        gradient_checkpointing=False,
        bf16=False,
        use_cpu=True,
        report_to="none",
        save_strategy="no",
        disable_tqdm=True,
        **settings,
    )
    model.config._name_or_path = str(folder)  # where TRL loads the reference from
    prompts = Dataset.from_dict({"prompt": ["0", "1", "2"]})
    trainer = Recorder(model, reward, config, prompts, processing_class=tokenizer, rollout_func=replay)
    trainer.train()
    return trainer.last


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("architecture", "passes", "ours", "theirs"),
    [
        ("llama", 1, {}, {"loss_type": "dapo"}),
        ("qwen2", 2, {}, {"loss_type": "dapo"}),
        ("llama", 2, {"kl_weight": 0.3}, {"loss_type": "dapo", "beta": 0.3, "use_bias_correction_kl": True}),
        ("neox", 1, {}, {"loss_type": "dapo"}),
        (
            "qwen3",
            1,
            {"loss_average": "constant", "scale_advantages": False},
            {"loss_type": "dr_grpo", "scale_rewards": "none"},
        ),
    ],
)
def test_loss_and_gradient_equal_trls(architecture, passes, ours, theirs, tmp_path):
    folder = save_model(tmp_path / "model", build_model(architecture))
    settings = {
        "temperature": 0.7,
        "max_new_tokens": 40,
        "learning_rate": 5e-4,
        "max_grad_norm": 1e9,
        "token_budget": 100,
    }
    policy, learner = make_learner(folder, updates_per_step=passes, **settings, **ours)
    model = copy.deepcopy(policy.model)
    loss, gradients = train_with_trl(folder, model, policy.tokenizer, tmp_path / "trl", passes, **theirs)

    metrics, our_gradients = learn(policy, learner, list(map(scored, GROUPS, REWARDS)))
    assert metrics["loss"] == pytest.approx(loss, abs=1e-4)
    assert abs(loss) > 0.005
    assert relative_error(our_gradients, gradients) < (1e-4 if passes == 1 else 2e-3)
    assert (metrics["clipped"] > 0) == (passes > 1)
