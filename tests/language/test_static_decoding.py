"""The GPU's path. Without a GPU its graphs are imitated, and TRITON_INTERPRET=1 runs its Triton kernel."""

import copy
import gc
import os
import random
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import ModuleType

import pytest
import torch
from structlog.testing import capture_logs

from common.language.fast import slot_cache
from common.language.fast.decoder import Decoder
from common.language.fast.static_decoding import StaticDecoder
from common.language.policy import add_adapter
from tests.language.oracle import random_groups
from tests.language.recorded_graph import imitate_cuda
from tests.tiny_models import TUNED, build_model

GPUS = [f"cuda:{index}" for index in range(min(2, torch.cuda.device_count()))]
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
WAYS = ["eager", "recorded", *["interpreted"] * IS_INTERPRETED, *GPUS, *["without triton"] * bool(GPUS)]
SIZES = [9, 9, 20, 17, 6, 2, 3, 1, 9, 20, 1]


@pytest.fixture
def graphs(monkeypatch):
    return imitate_cuda(monkeypatch)


@pytest.fixture(params=WAYS)
def start(request):
    """Makes a model's `StaticDecoder`, which in the end must not have fallen back on anything slower."""
    way = request.param
    if way == "recorded":
        request.getfixturevalue("graphs")

    def build(model, dtype=torch.float32):
        model.to(way if way in GPUS else GPUS[0] if way == "without triton" else "cpu")
        static = static_decoder(model, dtype, capture=way not in ("eager", "interpreted"))
        static._may_have_kernel = way in ("interpreted", *GPUS)
        return static

    with capture_logs() as logs:
        yield build
    assert not logs


def static_decoder(model, dtype=torch.float32, cached_tokens=10**6, capture=True):
    static = StaticDecoder(Decoder(model, dtype), cached_tokens)
    static._capture.is_on = capture
    return static


def prompts(seed=0, longest=30):
    rows = [group[0].prompt for group in random_groups(seed, groups=4, longest=longest)]
    return [*rows, rows[0], rows[1][:2]]


@torch.no_grad()
def worst_error(static, model, rows, sizes=SIZES):
    """In a logit against transformers, while rows fork and end at random."""
    draw, errors = random.Random(1), []
    decoding = static.begin(rows, max(sizes), len(sizes))
    for size in [*sizes, 0]:
        expected = [model(input_ids=torch.tensor([row], device=model.device)).logits[0, -1] for row in rows]
        assert decoding.logits.shape == (len(rows), 340)
        errors.append((decoding.logits - torch.stack(expected)).abs().max())
        parents = [draw.randrange(len(rows)) for _ in range(size)]
        tokens = [draw.randrange(340) for _ in parents]
        rows = [(*rows[parent], token) for parent, token in zip(parents, tokens, strict=True)]
        if rows:
            decoding.advance(parents, tokens)
    return float(torch.stack(errors).max())


@torch.no_grad()
def train(model, static):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(0.05 * torch.randn_like(parameter))
    for projection in static._decoder.projections():
        projection.refresh()


@pytest.mark.parametrize("architecture", TUNED)
def test_decoding_matches_transformers_as_rows_fork_and_end(architecture, start):
    model = build_model(architecture)
    assert worst_error(start(model), model, prompts()) < 2e-4


@pytest.mark.parametrize(("architecture", "lora"), [("qwen2", False), ("gpt2", False), ("qwen3", True)])
def test_the_next_step_sees_new_weights_and_nothing_of_the_old_prompts(architecture, lora, start):
    model = build_model(architecture)
    if lora:
        add_adapter(model, rank=4)
    static = start(model.eval())
    for seed in range(3):
        assert worst_error(static, model, prompts(seed), [3, 5, 2]) < 5e-4
        train(model, static)
        for tensor in static._kept._cache.keys + static._kept._cache.values:
            tensor.fill_(torch.nan)


def test_rows_cross_into_longer_buckets_and_the_cache_grows_for_longer_prompts(start):
    model, draw = build_model("llama"), random.Random(0)
    static = start(model)
    for length in (5, 125, 253, 5):
        rows = [tuple(draw.choices(range(340), k=length)), (7,)]
        assert worst_error(static, model, rows, [4] * 6) < 5e-4


def test_bf16_stays_close_to_fp32(start):
    model = build_model("qwen2").bfloat16().float()
    assert worst_error(start(model, torch.bfloat16), model, prompts(), [9, 20, 3]) < 0.25


def test_bf16_keeps_attention_scores_that_are_too_large_for_its_digits(start):
    """As in Qwen2, the keys differ by little beside a large part that they share."""
    model = build_model("qwen2")
    cache = start(model, torch.bfloat16).begin([(5,)], 1, 20)._stepper._cache
    queries, keys, values = (torch.randn(10, heads, 8, device=model.device) for heads in (4, 2, 2))
    keys, values = keys + 500, values.bfloat16()
    for position in range(10):
        inputs = torch.tensor([[0], [position], [position + 1]], device=model.device)
        mixed = cache.extend(*inputs, 128)(0, *(part[position, None] for part in (queries, keys, values)))
    exact = (part.double().transpose(0, 1) for part in (queries[-1:], keys, values))
    expected = torch.nn.functional.scaled_dot_product_attention(*exact, enable_gqa=True)
    assert (mixed.flatten() - expected.flatten()).abs().max() < 0.02


def test_it_decodes_from_a_worker_thread(start):
    model = build_model("llama")
    static = start(model)
    for _ in range(2):
        with ThreadPoolExecutor(1) as worker:
            assert worker.submit(worst_error, static, model, prompts(), [3, 3]).result() < 2e-4


def test_rows_are_gathered_a_few_at_a_time_when_they_are_many(graphs, monkeypatch):
    monkeypatch.setattr(slot_cache, "_MOST_GATHERED", 5 * 128 * 16)
    model = build_model("llama")
    assert worst_error(static_decoder(model), model, prompts()) < 2e-4


def test_each_bucket_is_captured_once_and_replayed_over_steps(graphs):
    model = build_model("llama")
    static = static_decoder(model)
    for seed in range(2):
        worst_error(static, model, prompts(seed), [3, 16, 17, 20, 1])
        train(model, static)
    assert [graph.replays for graph in graphs] == [5, 3]


def test_the_imitation_shows_a_weight_that_has_moved(graphs):
    model = build_model("llama")
    static = static_decoder(model)
    worst_error(static, model, prompts(), [3])
    model.model.norm.weight.data = 2 * model.model.norm.weight.data
    assert worst_error(static, model, prompts(), [3]) > 0.1


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_a_capture_that_fails_is_reported_once_and_decoding_goes_on(device, request):
    if device == "cpu":
        request.getfixturevalue("graphs")
    model = build_model("llama").to(device)
    plain, static = copy.deepcopy(model), static_decoder(model)
    static._may_have_kernel = False
    model.model.rotary_emb.register_forward_pre_hook(lambda _, inputs: inputs[1].max().item() and None)
    with capture_logs() as logs:
        for longest in (30, 200):  # the second needs another cache
            assert worst_error(static, plain, prompts(longest=longest), [3, 20, 3]) < 5e-4
    (line,) = logs
    assert "without CUDA graphs" in line["event"] and "captur" in line["event"]
    assert gc.isenabled()


def test_a_kernel_that_is_missing_or_wrong_is_reported_once_and_not_used(monkeypatch):
    model = build_model("llama")
    wrong = ModuleType("slot_kernel")
    wrong.attend = lambda queries, *_: queries.flatten(1)
    for module in (None, wrong):
        monkeypatch.setitem(sys.modules, "common.language.fast.slot_kernel", module)
        static = static_decoder(model, capture=False)
        static._may_have_kernel = True
        with capture_logs() as logs:
            assert max(worst_error(static, model, prompts(), [3]) for _ in range(2)) < 2e-4
        assert ["without Triton" in line["event"] for line in logs] == [True]


@pytest.mark.parametrize(("max_new_tokens", "is_kept"), [(10, True), (500, False)])
def test_a_cache_beyond_half_the_plan_is_freed_with_its_decoding(max_new_tokens, is_kept, graphs):
    static = static_decoder(build_model("llama"), cached_tokens=10_000)
    decoding = static.begin(prompts(), 16, max_new_tokens)
    decoding.advance([0, 1], [5, 6])
    held = [weakref.ref(decoding._stepper._cache.keys[0]), weakref.ref(graphs.pop())]
    del decoding
    assert [each() is not None for each in held] == [is_kept, is_kept]


def test_a_decoding_cannot_write_outside_its_own_cache():
    static = static_decoder(build_model("llama"), capture=False)
    first, second = static.begin([(5, 6)], 2, 2), static.begin([(5,) * 128], 2, 0)
    with pytest.raises(RuntimeError, match="taken over"):
        first.advance([0], [1])
    with pytest.raises(RuntimeError, match="outgrown"):
        second.advance([0], [1])


@pytest.mark.parametrize("architecture", TUNED)
def test_decoding_reads_nothing_back_from_the_device(architecture):
    """The meta device has no values to read, and refuses to mix with the host's tensors."""
    model = build_model(architecture).to("meta")
    decoding = static_decoder(model, torch.bfloat16, capture=False).begin(prompts(), 8, 4)
    decoding.advance([0, 0, 3], [1, 2, 3])
    assert decoding.logits.shape == (3, 340)


@pytest.mark.skipif(IS_INTERPRETED or not find_spec("triton"), reason="needs Triton's compiler")
@pytest.mark.parametrize(
    ("capability", "dtype", "heads"),
    [(75, "fp32", (12, 12, 64)), (86, "bf16", (16, 8, 128)), (90, "bf16", (14, 2, 64))],
)
def test_the_kernel_compiles_for_real_models_within_any_gpus_shared_memory(capability, dtype, heads):
    import triton
    from triton.backends.compiler import GPUTarget

    from common.language.fast import slot_kernel

    constants = slot_kernel.constants(*heads, "tf32x3" if capability >= 80 else "ieee")
    types = ["*fp32", "*fp32", f"*{dtype}", "*fp32", f"*{dtype}", "*i64", "*i64", f"*{dtype}", *["i32"] * 4]
    signature = dict(zip(slot_kernel._attend.arg_names, [*types, "fp32", *["constexpr"] * 7], strict=True))
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(len(types))}
    source = triton.compiler.ASTSource(slot_kernel._attend, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": 2})
    assert compiled.metadata.shared <= (99 if capability >= 80 else 64) * 1024
