"""Each C kernel against the same sum in float64, at sizes that leave every kind of remainder."""

import random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from common.language.fast import pointwise
from common.language.fast.tree import build_tree
from common.language.native import library, product
from common.language.native import pointwise as native
from common.language.native.attention import NativeTreeAttention

pytestmark = pytest.mark.skipif(not library.suits_processor(), reason="The kernels are for x86-64 with AVX2")
DTYPES = [torch.float32, torch.bfloat16]


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request):
    assert library.build()
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def error(actual, expected):
    return float((actual.double() - expected).detach().norm() / expected.detach().norm())


def matrix(draw, lines, depth):
    """By rows or by columns, inside a larger tensor of NaN that shows any read past its edge."""
    turned = draw.random() < 0.5
    rows, columns = (depth, lines) if turned else (lines, depth)
    inside = torch.full((rows + 2, columns + 9), torch.nan)[1:-1, 3 : 3 + columns].normal_()
    return inside.t() if turned else inside


def test_products_of_any_shape_and_layout_are_ten_times_as_exact_as_bf16():
    draw = random.Random(0)
    sizes = [1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 31, 129, 150, 300]
    for _ in range(120):
        rows, columns = draw.choice(sizes), draw.choice([*sizes, 1700])
        depth = draw.choice([1, 2, 15, 16, 33, 575, 576, 577, 1153, 2400])
        left, right, bias = matrix(draw, rows, depth), matrix(draw, columns, depth), torch.randn(columns)
        expected, packed = left.double() @ right.double().t(), (product.pack(left), product.pack(right))
        bound = 2.5e-3 * depth**0.5  # about eight standard deviations
        assert (product.multiply(*packed) - expected).abs().max() < bound
        weight = torch.empty(rows, columns)
        weight.grad = product.multiply(*packed, bias)
        product.add_gradient(weight, *packed)
        assert (weight.grad - 2 * expected - bias).abs().max() < 2 * bound
    left, right = torch.randn(2, 100, 576)
    exact = left.double() @ right.double().t()
    in_bf16 = (left.bfloat16().float() @ right.bfloat16().float().t()).bfloat16()
    assert error(product.multiply(product.pack(left), product.pack(right)), exact) < error(in_bf16, exact) / 9


@pytest.mark.parametrize("size", [1e-16, 1.0, 1e16])
@pytest.mark.parametrize("turned", [False, True])
def test_the_largest_possible_sums_do_not_overflow(size, turned):
    lines = torch.stack([torch.ones(1152), -torch.ones(1152), torch.eye(1152)[7], torch.randn(1152)]) * size
    packed = product.pack(lines.t().contiguous().t() if turned else lines)
    assert error(product.multiply(packed, packed), lines.double() @ lines.double().t()) < 1e-3


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_zeros_stay_zero_and_a_number_that_is_not_finite_spoils_its_own_line(turned, bad):
    lines = torch.randn(40, 3).t() if turned else torch.randn(3, 40)
    lines[0], lines[1, 5] = 0, bad
    result = product.multiply(product.pack(lines), product.pack(torch.randn(20, 40)))
    assert not result[0].any() and not result[1].isfinite().any() and result[2].isfinite().all()


def assert_same_with_gradients(actual, expected, inputs, tolerance):
    grad = torch.randn(actual.shape).to(actual.dtype)
    assert error(actual, expected) < tolerance
    ours, theirs = (
        torch.autograd.grad(actual, inputs, grad),
        torch.autograd.grad(expected, inputs, grad.double()),
    )
    for one, other in zip(ours, theirs, strict=True):
        assert error(one, other.double()) < tolerance


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [3, 8, 21, 576])
def test_the_norm_and_the_gate(width, dtype):
    tolerance = 2e-6 if dtype == torch.float32 else 5e-3
    x, weight = torch.randn(70, width, requires_grad=True), torch.randn(width, requires_grad=True)
    expected = F.rms_norm(x.double(), [width], weight.double(), 0.1)
    assert_same_with_gradients(pointwise.rms_norm(x, weight, 0.1, dtype), expected, [x, weight], tolerance)

    both = (torch.randn(70, 2 * width) * torch.logspace(-1, 2.5, 70)[:, None]).to(dtype).requires_grad_()
    first, second = both.double().chunk(2, -1)
    assert_same_with_gradients(pointwise.gate(both), F.silu(first) * second, [both], tolerance)


@pytest.mark.parametrize("width", [2, 8, 20, 64])
def test_rotation_is_a_complex_product(width):
    x, angles = torch.randn(99, 7, width, requires_grad=True), torch.randn(99, 1, width // 2)
    turned = torch.complex(*x[:, :5].double().chunk(2, -1)) * (1j * angles.double()).exp()
    actual = pointwise.rotate(x[:, :5], angles.cos(), angles.sin())
    assert_same_with_gradients(actual, torch.cat([turned.real, turned.imag], -1), [x], 1e-6)


@pytest.mark.parametrize(("kv_heads", "group", "width"), [(1, 1, 8), (3, 3, 64), (2, 7, 24), (1, 20, 256)])
def test_tree_attention_is_attention_to_ancestors(kv_heads, group, width):
    draw = random.Random(width)
    stem = tuple(range(60))
    sequences = [stem[: draw.randrange(60)] + tuple(draw.choices(range(2), k=9)) for _ in range(14)]
    tree = build_tree([*sequences, stem])
    attention = NativeTreeAttention(tree, SimpleNamespace(precision=torch.int16))
    size = len(attention.tokens)
    visible = torch.eye(size, dtype=torch.bool)
    for path in tree.paths:
        for depth, node in enumerate(path):
            visible[node, path[:depth]] = True
    inputs = [torch.randn(size, kv_heads * each, width).mul(2).requires_grad_() for each in (group, 1, 1)]
    heads_first = (each.double().transpose(0, 1) for each in inputs)
    expected = F.scaled_dot_product_attention(*heads_first, visible, enable_gqa=True)
    assert_same_with_gradients(attention(0, *inputs), expected.transpose(0, 1).flatten(1), inputs, 5e-6)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("words", [1, 7, 256, 257, 50257])
def test_the_softmax_over_the_vocabulary(words, dtype):
    logits = (10 * torch.randn(5, words) - 100).to(dtype)
    scaled = logits.double() / 0.7
    tops, sums = native.exponentiate(logits, 0.7)
    assert (tops.double() / 0.7 + sums.log() - scaled.logsumexp(-1)).abs().max() < 1e-5
    assert error(logits / sums[:, None], scaled.softmax(-1)) < (1e-6 if dtype == torch.float32 else 4e-3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("words", [3, 256, 1003])
def test_evenly_spread_random_numbers_draw_each_token_as_often_as_it_is_likely(words, dtype):
    logits = (2 * torch.randn(4, words)).to(dtype)
    logits[:, [0, -1]] = -torch.inf
    logits[3, 1] = torch.nan
    count = 4096
    tokens = native.draw(logits, 0.7, (torch.arange(count) / count).repeat(4, 1))
    for row in range(3):
        drawn = tokens[row].bincount(minlength=words)
        assert (drawn - count * (logits[row].double() / 0.7).softmax(-1)).abs().max() < 1.01
        assert drawn[0] == drawn[-1] == 0
    assert (tokens[3] == -1).all()
