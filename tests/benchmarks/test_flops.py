import peft
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.flops import Work, forward_flops, model_sizes, step_flops, tree_work, update_flops
from tests.tiny_models import build_model

TOKENS, PREDICTED = 24, 9
# Eager attention multiplies the whole square, and masks it afterwards.
WORK = Work(TOKENS, PREDICTED, pairs=TOKENS**2)
ARCHITECTURES = ["llama", "qwen2", "qwen3", "gpt2"]


def counted_by_torch(model, backward):
    model.set_attn_implementation("eager")
    inputs = torch.randn(1, TOKENS, model.config.hidden_size, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        logits = model(inputs_embeds=inputs, logits_to_keep=PREDICTED).logits
        if backward:
            logits.sum().backward()
    angles = sum(sum(ops.values()) for name, ops in counter.get_flop_counts().items() if "rotary" in name)
    return counter.get_total_flops() - angles


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_forward_pass_and_an_update_cost_what_torch_counts(architecture):
    model = build_model(architecture)
    assert forward_flops(model_sizes(model), WORK) == counted_by_torch(model, backward=False)
    assert update_flops(model_sizes(model), WORK, lora_rank=0) == counted_by_torch(model, backward=True)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_update_under_lora_costs_what_torch_counts(architecture):
    model = build_model(architecture)
    sizes = model_sizes(model)
    peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear"))
    assert update_flops(sizes, WORK, lora_rank=4) == counted_by_torch(model, backward=True)


def test_each_token_attends_to_its_prompt_and_its_own_completion():
    # A prompt of 100 and 8 different completions of 50, whose last tokens are never read.
    pairs = sum(range(1, 101)) + 8 * sum(range(101, 150))
    assert tree_work(100 + 8 * 49, 1 + 8 * 49, 100, 50).pairs == pytest.approx(pairs, rel=0.01)


def test_a_step_without_an_update_needs_only_its_sampling():
    sizes = {"body": 1000, "head": 10, "attention": 0, "adapter": 0}
    run = {"sizes": sizes, "settings": {"shared": {"solver": {"group_size": 1, "lora_rank": 0}}}}
    step = {"prompts": [{"tokens": 7}], "tokens_generated": 3}
    assert step_flops(run, step) == (2 * (9 * 1000 + 3 * 10), 0)


def test_a_forward_pass_that_the_sampler_did_is_not_counted_again():
    sizes = {"body": 1000, "head": 10, "attention": 0, "adapter": 0}
    run = {"sizes": sizes, "settings": {"shared": {"solver": {"group_size": 1, "lora_rank": 0}}}}
    step = {"prompts": [{"tokens": 7}], "tokens_generated": 3, "tokens_trained": 3}
    step |= {"tokens_read": 9, "tokens_predicted": 3, "tokens_replayed": 8}
    assert step_flops(run, step)[1] == 6 * (9 * 1000 + 3 * 10) - 2 * 8 * 1000
