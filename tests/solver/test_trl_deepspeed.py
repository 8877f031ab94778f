"""Real DeepSpeed on the CPU. It is in no extra, so these run only where it has been installed."""

import json
import os
from importlib.util import find_spec
from unittest import mock

import psutil
import pytest
import torch

from common.errors import BadInput
from tests.language.oracle import relative_error, scored
from tests.solver.test_trl_learner import (
    EXAMPLES,
    GROUPS,
    change,
    make_packed,
    make_trl,
    moments,
    step,
    stored,
)
from tests.tiny_models import build_model, save_model

pytestmark = [
    pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed"),
    pytest.mark.filterwarnings("ignore"),
]

OFFLOAD = {"stage": 2, "offload_optimizer": {"device": "cpu"}, "reduce_bucket_size": "auto"}


@pytest.fixture
def make_zero(tmp_path):
    def make(zero, **settings):
        path = tmp_path / "zero.json"
        zero = {"reduce_bucket_size": 10_000} | zero
        path.write_text(json.dumps({"zero_optimization": zero, "bf16": {"enabled": "auto"}}))
        os.environ.pop("ACCELERATE_USE_DEEPSPEED", None)
        return make_trl(tmp_path, trl={"deepspeed": str(path), **settings.pop("trl", {})}, **settings)[1]

    save_model(tmp_path, build_model("llama").bfloat16())
    with mock.patch.dict(os.environ):  # accelerate leaves DeepSpeed switched on there
        yield make


@pytest.mark.parametrize(("zero", "lora_rank"), [({"stage": 1}, 0), ({"stage": 2}, 4), (OFFLOAD, 0)])
def test_zero_updates_and_resumes_like_the_packed_learner(make_zero, tmp_path, zero, lora_rank):
    settings = {"lora_rank": lora_rank, "updates_per_step": 2, "kl_weight": 0.1}
    learner, (_, packed) = make_zero(zero, **settings), make_packed(tmp_path, **settings)
    start = stored(packed)[0]
    assert step(learner)["grad_norm"] == pytest.approx(step(packed)["grad_norm"], rel=1e-3)
    assert relative_error(change(learner.weights(), start), change(packed.weights(), start)) < 2e-3

    start, state = stored(learner)
    metrics = step(learner, GROUPS[2:])
    resumed = make_zero(zero, **settings)
    for each in (resumed, packed):
        each.restore(start, state)
    assert step(resumed, GROUPS[2:]) == metrics
    assert relative_error(resumed.weights(), learner.weights()) == 0
    step(packed, GROUPS[2:])
    assert relative_error(change(learner.weights(), start), change(packed.weights(), start)) < 2e-3
    listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(listening) <= {"127.0.0.1", "::1"}


def test_bf16_leaves_the_trained_weights_in_fp32(make_zero, tmp_path):
    learner, (_, exact) = (
        make_zero(OFFLOAD, dtype=torch.bfloat16, lora_rank=4),
        make_packed(tmp_path, lora_rank=4),
    )
    exact.restore(*stored(learner))
    for each in (learner, exact):
        step(each)
    assert 1e-3 < relative_error(moments(learner), moments(exact)) < 0.2
    assert {weight.dtype for weight in learner.weights().values()} == {torch.float32}


def test_warming_up_and_a_gradient_that_is_not_finite_leave_the_weights(make_zero):
    learner = make_zero(OFFLOAD, scale_advantages=False, trl={"warmup_steps": 2})
    start = stored(learner)[0]
    assert step(learner, [scored(EXAMPLES[0], [1e38, -1e38, 0, 0, 0])]) == {"groups_trained": 0}
    assert step(learner)["groups_trained"] == 2
    assert relative_error(learner.weights(), start) == 0
    step(learner)
    assert 0 < relative_error(learner.weights(), start) < 0.01


def test_deepspeeds_own_objection_becomes_a_sentence(make_zero):
    with pytest.raises(BadInput, match=r"DeepSpeed refuses .*overlap_com"):
        make_zero({"stage": 2, "overlap_com": True})
