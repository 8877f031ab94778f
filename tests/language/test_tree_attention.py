"""Attention over a tree in torch's own operations, as a CPU and as a GPU lay it out."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from common.language.fast.tree import build_tree
from common.language.fast.tree_attention import TreeAttention
from tests.language.oracle import random_groups

SHAPES = [(14, 2, 64), (4, 4, 8), (4, 1, 16)]  # heads, key heads, width


def attend(shape, longest, device, dtype):
    heads, kv_heads, width = shape
    groups = random_groups(groups=2, size=3, longest=longest)
    tree = build_tree([prompt + completion for group in groups for prompt, completion in group])
    decoder = SimpleNamespace(device=torch.device(device), dtype=dtype, heads=heads, kv_heads=kv_heads)
    attention = TreeAttention(tree, decoder)
    qkv = torch.randn(len(attention.tokens), heads + 2 * kv_heads, width, generator=torch.Generator())
    qkv = qkv.to(device).requires_grad_()
    queries, keys, values = qkv.split([heads, kv_heads, kv_heads], 1)
    return tree, qkv, attention(0, queries, keys, values.to(dtype))[: len(tree.tokens)]


@pytest.mark.parametrize("way", ["cpu", "as on a gpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize(("shape", "longest"), list(zip(SHAPES, [30, 700, 90], strict=True)))
def test_each_path_gets_causal_attention_and_its_gradient(shape, longest, dtype, tolerance, way, monkeypatch):
    device = "cuda" if way == "cuda" else "cpu"
    monkeypatch.setattr(torch.Tensor, "is_cpu", way == "cpu")
    tree, qkv, mixed = attend(shape, longest, device, dtype)
    expected = torch.zeros(mixed.shape, device=device)
    for path in tree.paths:
        alone = qkv[path].transpose(0, 1).split([shape[0], shape[1], shape[1]])
        result = F.scaled_dot_product_attention(*alone, is_causal=True, enable_gqa=True)
        expected[path] = result.transpose(0, 1).flatten(1)
    weights = torch.randn_like(expected)
    gradients = [torch.autograd.grad((each * weights).sum(), qkv)[0] for each in (mixed, expected)]
    for ours, theirs in ((mixed, expected), gradients):
        assert (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("longest", [3, 30, 700])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_inputs_meet_the_conditions_of_cudas_memory_efficient_kernel(shape, longest, monkeypatch):
    """They are those of torch's `can_use_mem_efficient_attention`, and of the kernels' `check_supported`."""
    calls = []

    def record(*inputs):
        calls.append(inputs)
        return inputs[0]

    monkeypatch.setattr(F, "scaled_dot_product_attention", record)
    attend(shape, longest, "meta", torch.bfloat16)
    ((queries, keys, values, mask),) = calls
    assert queries.shape[:2] == keys.shape[:2] == values.shape[:2]
    assert mask.shape == (len(queries), 1, queries.shape[2], keys.shape[2]) and not mask.requires_grad
    for tensor in calls[0]:
        assert (tensor.dim(), tensor.dtype, tensor.stride(-1)) == (4, torch.bfloat16, 1)
        assert all(step % 8 == 0 for step in (*tensor.stride()[:-1], tensor.storage_offset()))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("shape", SHAPES)
def test_a_gpu_takes_the_fused_kernel_both_ways(shape):
    dtype = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        attend(shape, 300, "cuda", dtype)[2].sum().backward()
    fused = "aten::_scaled_dot_product_efficient_attention"
    assert {fused, f"{fused}_backward"} <= {event.name for event in profile.events()}
