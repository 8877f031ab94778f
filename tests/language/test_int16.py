"""The int16 path, with and without the sampler's records, against each sequence alone in transformers."""

import random
from dataclasses import replace

import pytest
import torch

from common.config.solver import SolverConfig
from common.language.fast.network import FastNetwork
from common.language.learner import GrpoLearner
from common.language.native.library import suits_processor
from common.language.native.network import NativeNetwork
from common.language.network import Example
from common.language.plain import PlainNetwork
from common.language.policy import load_policy
from common.language.sampler import Request, sample
from common.learning.protocols import Scored
from services.solver.language.actor import CodeActor
from tests.language.oracle import CPU, adapt, compare, flat, learn, proposal, random_groups, relative_error
from tests.tiny_models import TUNED, build_model, save_model

pytestmark = pytest.mark.skipif(not suits_processor(), reason="The kernels are for x86-64 with AVX2")
LOGP_ERROR, GRADIENT_ERROR = 0.02, 0.004


def assert_close(errors):
    assert errors[0] < LOGP_ERROR and errors[1] < GRADIENT_ERROR


def sampled(network, temperature=0.7):
    requests = [
        Request(group[0].prompt, limit) for group, limit in zip(random_groups(), (9, 40, 20), strict=True)
    ]
    requests.append(requests[0])
    generator = torch.Generator().manual_seed(0)
    ended = sample(network, requests, 5, temperature, generator, lambda ids: ids[-1] % 17 == 0)
    return [Example(requests[branch.request].prompt, branch.ids) for branch in flat(ended)]


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("architecture", TUNED)
def test_it_is_several_times_closer_to_fp32_than_bf16_is(architecture, lora, recompute):
    model = adapt(build_model(architecture)) if lora else build_model(architecture)
    errors = compare(model, NativeNetwork, flat(random_groups()), torch.int16, recompute)
    assert_close(errors)
    assert errors[1] < compare(model, PlainNetwork, flat(random_groups()), torch.bfloat16)[1] / 5


@pytest.mark.parametrize("capacity", [10_000, 100, 10])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("architecture", TUNED)
def test_an_update_from_the_samplers_records_matches_however_few_were_kept(architecture, lora, capacity):
    model = adapt(build_model(architecture)) if lora else build_model(architecture)
    network = NativeNetwork(model, torch.int16)
    network.remember(capacity)
    examples = sampled(network)
    assert_close(compare(model, lambda *_: network, examples))
    assert network.work["tokens_replayed"] == min(capacity, network.work["tokens_read"])

    reference = Example(examples[0].prompt, (*examples[0].completion[:1], 5, 6, 7))
    assert_close(compare(model, lambda *_: network, [*examples, reference, Example((9, 9), (8, 8))]))


@pytest.mark.parametrize("capacity", [10_000, 100])
@pytest.mark.parametrize("architecture", TUNED)
def test_in_bf16_records_are_about_as_close_as_transformers_own_bf16(architecture, capacity):
    model = build_model(architecture).bfloat16().float()
    network = NativeNetwork(model, torch.bfloat16)
    network.remember(capacity)
    examples = sampled(network)
    ours, theirs = (
        compare(model, lambda *_: network, examples),
        compare(model, PlainNetwork, examples, torch.bfloat16),
    )
    assert ours[0] < 2 * theirs[0] and ours[1] < min(2 * theirs[1], 0.1)
    assert network.work["tokens_replayed"] == min(capacity, network.work["tokens_read"])


def test_records_of_older_weights_and_of_greedy_decoding_are_not_used():
    model = build_model("llama")
    network = NativeNetwork(model, torch.int16)
    network.remember(10_000)
    examples = sampled(network)
    with torch.no_grad():
        model.model.layers[0].mlp.up_proj.weight.mul_(1.5)
    network.refresh()
    examples += sampled(network, temperature=0)
    assert_close(compare(model, lambda *_: network, examples))
    assert network.work["tokens_replayed"] == 0


def test_the_records_memory_is_used_again_but_not_while_a_pass_needs_it():
    model = build_model("llama")
    network = NativeNetwork(model, torch.int16)
    network.remember(10_000)
    examples = sampled(network)

    class Interrupted:
        def log_probabilities(self, *arguments):
            logps = network.log_probabilities(*arguments)
            for temperature in (1.5, 2.0, 2.5):
                network.remember(10_000)
                sampled(network, temperature)
            return logps

    assert_close(compare(model, lambda *_: Interrupted(), examples))
    network.remember(0)
    assert len(network._layout.spare_chunks) == 2


def test_huge_biases_and_outlying_channels_cost_no_accuracy():
    """Qwen2's keys carry biases in the hundreds, and trained models have channels far beyond fp16's range."""
    model = build_model("qwen2")
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.k_proj.bias[3::8] = 300
            layer.self_attn.q_proj.weight[3::4] *= 0.02
        model.model.embed_tokens.weight.mul_(1e6)
    network = NativeNetwork(model, torch.int16)
    network.remember(10_000)
    assert_close(compare(model, lambda *_: network, sampled(network)))


def test_it_also_serves_under_torchs_attention():
    assert_close(compare(build_model("llama", head_dim=12), FastNetwork, flat(random_groups()), torch.int16))


def test_many_rows_of_logits_and_sizes_with_remainders_match():
    sizes = {"hidden_size": 44, "intermediate_size": 601, "head_dim": 24, "num_key_value_heads": 1}
    examples = flat(random_groups(seed=2, groups=2, longest=400))
    assert sum(len(example.completion) for example in examples) > 600
    assert_close(
        compare(build_model("qwen3", vocabulary=1201, **sizes), NativeNetwork, examples, torch.int16)
    )


@pytest.mark.parametrize("heads", [(4, 4), (4, 2), (7, 1)])
@pytest.mark.parametrize("architecture", TUNED)
@torch.no_grad()
def test_decoding_matches_transformers_as_rows_fork_and_end(architecture, heads):
    sizes = {
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "hidden_size": 56,
        "head_dim": 40,
    }
    model, draw = build_model(architecture, **({} if architecture == "gpt2" else sizes)), random.Random(1)
    rows = [group[0].prompt for group in random_groups(groups=3)]
    decoding = NativeNetwork(model, torch.int16).begin(rows, max_rows=20, max_new_tokens=20)
    for size in [9, 4, *[2, 3] * 7, 1, 20, 2, 1]:
        expected = [model(input_ids=torch.tensor([row])).logits[0, -1] for row in rows]
        torch.testing.assert_close(decoding.logits, torch.stack(expected), atol=LOGP_ERROR, rtol=0)
        parents = [draw.randrange(len(rows)) for _ in range(size)]
        tokens = [draw.randrange(340) for _ in parents]
        rows = [(*rows[parent], token) for parent, token in zip(parents, tokens, strict=True)]
        decoding.advance(parents, tokens)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_steps_with_several_batches_and_updates_follow_fp32(tmp_path, lora_rank):
    folder = save_model(tmp_path, build_model("llama").bfloat16())
    config = SolverConfig(
        lora_rank=lora_rank,
        max_new_tokens=20,
        token_budget=60,
        updates_per_step=2,
        kl_weight=0.1,
        clip_low=0.9,
        clip_high=9,
    )
    sides = []
    for dtype in (torch.int16, torch.float32):
        policy = load_policy(folder, CPU, dtype, lora_rank)
        policy.limits = replace(policy.limits, remembered_tokens=400)
        sides.append((policy, GrpoLearner(policy, config, load_policy(folder, CPU, dtype, None))))
    actor = CodeActor(sides[0][0], config, seed=0)
    for _ in range(2):
        attempts = []
        actor.act(
            [proposal("a"), proposal("b")], attempts.append, lambda *_: None, count=4, greedy=False, version=0
        )
        groups = [Scored(attempt, (0.0, 1.0, 0.0, 0.5)) for attempt in attempts]
        (metrics, ours), (_, exact) = (learn(*side, groups) for side in sides)
        assert relative_error(ours, exact) < 0.01
        assert metrics["tokens_replayed"] == metrics["tokens_read"] / 2  # the second pass has new weights
