"""The tuned path and the fallback both give the numbers of each sequence alone in transformers."""

import random

import pytest
import torch

from common.language.fast import kernels
from common.language.fast.decoder import is_covered
from common.language.fast.network import FastNetwork
from common.language.fast.tree import build_tree, split_by_nodes
from common.language.native.library import suits_processor
from common.language.native.network import NativeNetwork
from common.language.network import Example
from common.language.plain import PlainNetwork
from tests.language.oracle import adapt, compare, flat, random_groups
from tests.tiny_models import PLAIN, TUNED, build_model

TUNED_PATHS = [(name, kind) for name in TUNED for kind in [FastNetwork, *[NativeNetwork] * suits_processor()]]
PATHS = TUNED_PATHS + [(name, PlainNetwork) for name in ["gpt2", "llama", *PLAIN]]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.backends.mps.is_available()]


@pytest.fixture(autouse=True)
def torch_operations_alone_unless_native(request, monkeypatch):
    """As on a machine without the C kernels, which would otherwise take over some of each path's steps."""
    given = getattr(request.node, "callspec", None)
    if not given or given.params.get("kind") is not NativeNetwork:
        monkeypatch.setattr("common.language.native.library.load", lambda: None)
    elif given.params.get("device", "cpu") != "cpu":
        pytest.skip("The C kernels are for the CPU")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize(("architecture", "kind"), PATHS)
def test_log_probabilities_and_gradients_match_transformers(architecture, kind, recompute, device):
    errors = compare(
        build_model(architecture), kind, flat(random_groups()), recompute=recompute, device=device
    )
    assert max(errors) < 2e-4


@pytest.mark.parametrize(("architecture", "kind"), TUNED_PATHS)
def test_an_adapter_gets_the_gradients_that_peft_gives_it(architecture, kind):
    assert max(compare(adapt(build_model(architecture)), kind, flat(random_groups()))) < 2e-4


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(("architecture", "kind"), TUNED_PATHS)
def test_bf16_is_about_as_close_to_fp32_as_transformers_own_bf16(architecture, kind, lora):
    model = build_model(architecture).bfloat16().float()
    model = adapt(model) if lora else model
    ours, theirs = (
        compare(model, each, flat(random_groups()), torch.bfloat16) for each in (kind, PlainNetwork)
    )
    assert ours[1] < min(2 * theirs[1], 0.1)
    assert ours[0] < (0.5 if lora else 2 * theirs[0])  # a merged adapter moves every weight off bf16's grid


@pytest.mark.parametrize(
    ("architecture", "kind"), [path for path in TUNED_PATHS if path[0] in ("llama", "gpt2")]
)
def test_long_sequences_match_too(architecture, kind):
    examples = flat(random_groups(seed=2, groups=2, longest=700))
    assert max(len(prompt + completion) for prompt, completion in examples) > 700
    assert max(compare(build_model(architecture), kind, examples)) < 1e-3


@pytest.mark.parametrize("kind", dict.fromkeys(kind for _, kind in TUNED_PATHS))
def test_a_prompt_that_continues_another_example_is_packed_correctly(kind):
    examples = [
        Example((5,), (6, 7, 8)),
        Example((5, 6), (7, 9)),
        Example((5, 6, 7, 8), (1,)),
        Example((4,), (4,)),
    ]
    assert max(compare(build_model("llama"), kind, examples)) < 2e-4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("architecture", "kind"), PATHS)
@torch.no_grad()
def test_decoding_matches_transformers_as_rows_fork_and_end(architecture, kind, device):
    model, draw = build_model(architecture), random.Random(1)
    rows = [group[0].prompt for group in random_groups(groups=5)]
    rows.append(rows[0])
    decoding = kind(model.to(device), torch.float32).begin(rows, max_rows=20, max_new_tokens=60)
    for size in [9, 9, 8, 9, 6, 7, 4, *[2, 3] * 10, 1, 9, 20, 1]:
        expected = [model(input_ids=torch.tensor([row], device=device)).logits[0, -1] for row in rows]
        torch.testing.assert_close(decoding.logits, torch.stack(expected), atol=2e-4, rtol=0)
        parents = [draw.randrange(len(rows)) for _ in range(size)]
        tokens = [draw.randrange(340) for _ in parents]
        rows = [(*rows[parent], token) for parent, token in zip(parents, tokens, strict=True)]
        decoding.advance(parents, tokens)


@pytest.mark.parametrize("architecture", ["neox", "sliding", "opt"])
@torch.no_grad()
def test_the_fallback_reads_each_token_once(architecture):
    model, read = build_model(architecture), []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.append(inputs[0].shape))
    decoding = PlainNetwork(model, torch.float32).begin([(5, 6, 7), (8,)], max_rows=3, max_new_tokens=2)
    decoding.advance([0, 1, 0], [9, 9, 4])
    assert read == [(2, 3), (3, 1)]


def test_only_architectures_that_match_take_the_tuned_path():
    assert all(is_covered(build_model(name).config) for name in TUNED)
    assert not any(is_covered(build_model(name).config) for name in PLAIN)
    variants = [
        build_model("qwen2", use_sliding_window=True, sliding_window=4, max_window_layers=1),
        build_model("llama", hidden_act="relu"),
        build_model("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}),
        build_model("gpt2", scale_attn_by_inverse_layer_idx=True),
    ]
    assert not any(is_covered(model.config) for model in variants)


@pytest.mark.parametrize("seed", range(20))
def test_a_tree_holds_each_distinct_prefix_once_and_batches_keep_to_their_budget(seed):
    draw = random.Random(seed)
    sequences = [tuple(draw.choices(range(3), k=draw.randint(1, 9))) for _ in range(30)]
    tree = build_tree(sequences)
    assert len(tree.tokens) == len({s[:length] for s in sequences for length in range(1, len(s) + 1)})
    assert [tuple(tree.tokens[node] for node in path) for path in tree.paths] == sequences
    batches = split_by_nodes(sequences, budget=12)
    assert sorted(index for batch in batches for index in batch) == list(range(30))
    assert all(len(build_tree([sequences[i] for i in batch]).tokens) <= 12 for batch in batches)


def test_a_batch_ends_between_two_groups_rather_than_read_a_prompt_twice():
    groups = [
        [(prompt,) * 10 + (answer,) * 5 for answer in range(4)] for prompt in (7, 8, 9)
    ]  # 30 nodes each
    assert split_by_nodes(flat(groups), budget=50) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]
    assert [len(batch) for batch in split_by_nodes(flat(groups), budget=89)] == [8, 4]
    assert [len(batch) for batch in split_by_nodes(flat(groups), budget=90)] == [12]


def test_rounding_to_bf16_keeps_a_change_smaller_than_its_grid_and_leaves_unchanged_weights_alone():
    published = (torch.randn(1000, 700, generator=torch.Generator().manual_seed(0)) * 0.2).bfloat16()
    published = published.abs().clamp(min=0.1) * published.sign()
    rounded = torch.empty_like(published)
    kernels.round_into(rounded, published.float())
    assert torch.equal(rounded, published)

    trained = published.float() + 5e-5
    assert torch.equal(trained.bfloat16(), published)  # rounding to the nearest loses all of it
    kernels.round_into(rounded, trained)
    assert float((rounded.float() - published.float()).mean()) == pytest.approx(5e-5, rel=0.03)
