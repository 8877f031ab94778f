"""Another engine's tokens are weighted by how much likelier the learner finds them, up to a cap."""

import copy
import dataclasses
import math

import pytest
import torch

from common.language.loss import grpo_loss
from common.learning.protocols import Scored
from tests.language import test_against_trl as against_trl
from tests.language.oracle import learn, lone_log_probabilities, make_learner, relative_error, scored
from tests.language.test_against_trl import GROUPS, REWARDS
from tests.tiny_models import build_model, save_model

SETTINGS = {"temperature": 0.7, "max_new_tokens": 40, "learning_rate": 5e-4, "max_grad_norm": 1e9}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("llama"), build_model("llama"))


def sampled_by(log_probabilities, examples, rewards, **fields):
    logps = tuple(tuple(log_probabilities(example).tolist()) for example in examples)
    return Scored(
        dataclasses.replace(scored(examples, rewards).attempt, logps=logps, **fields), tuple(rewards)
    )


def test_worked_weights():
    """The learner finds these tokens 2, 1/2 and 5 times as likely as vLLM did, and sampled the last."""
    logps = torch.tensor([0.4, 0.1, 0.5, 0.3]).log().requires_grad_()
    sampled = torch.tensor([0.2, 0.2, 0.1, math.nan]).log()
    advantages = torch.tensor([1.0, -1.0, 2.0, 1.0])
    losses, diagnostics = grpo_loss(
        logps, logps.detach(), advantages, None, sampled, clip_low=0.2, clip_high=0.2, importance_cap=3
    )
    losses.sum().backward()
    assert losses.tolist() == logps.grad.tolist() == pytest.approx([-2, 0.5, -6, -1])
    assert float(diagnostics["sampler_gap"]) == pytest.approx(math.log(2 * 2 * 5))
    assert (diagnostics["truncated"], diagnostics["clipped"]) == (1, 0)


def test_the_weights_undo_a_samplers_bias():
    """Over all that the sampler can draw, the gradient is that of the learner's expected advantage."""
    logits, advantages = torch.tensor([0.3, -1.0, 0.5], requires_grad=True), torch.tensor([1.0, -2.0, 0.5])
    sampler, logps = torch.tensor([0.2, 0.5, 0.3]), logits.log_softmax(0)
    losses, _ = grpo_loss(logps, logps.detach(), advantages, None, sampler.log(), clip_low=0.2, clip_high=0.2)
    (actual,) = torch.autograd.grad(sampler @ losses, logits)
    (expected,) = torch.autograd.grad(-logits.softmax(0) @ advantages, logits)
    assert actual.tolist() == pytest.approx(expected.tolist(), abs=1e-6)


def test_each_rollout_keeps_its_own_weight_beside_an_unscored_one_and_a_guide(folder):
    """The sampler was e times surer than the learner of each token of the second rollout, and of no other."""
    policy, learner = make_learner(folder, guided=True, negative_weight=1, token_budget=40, **SETTINGS)
    *examples, reference = GROUPS[0]

    def sampler(example):
        return lone_log_probabilities(policy.model, [example], 0.7) + (example is examples[1])

    group = sampled_by(sampler, examples, [None, 0.0, 0.0, 0.0], guide=reference)
    metrics, _ = learn(policy, learner, [group])
    second, third, fourth, guide = (len(each.completion) for each in [*examples[1:], reference])
    tokens = second + third + fourth + guide
    assert metrics["sampler_gap"] == pytest.approx(second / tokens, abs=1e-4)
    # Rewards of 0, 0, 0 and 1 have advantages of -0.5 and 1.5.
    loss = (0.5 * (second / math.e + third + fourth) - 1.5 * guide) / tokens
    assert metrics["loss"] == pytest.approx(loss, abs=1e-3)


def test_the_torch_engines_rollouts_report_no_gap(folder):
    metrics, _ = learn(*make_learner(folder), list(map(scored, GROUPS, REWARDS)))
    assert "loss" in metrics and not {"sampler_gap", "truncated"} & metrics.keys()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("passes", [1, 2])
def test_loss_and_gradient_equal_those_of_trls_token_truncation(folder, passes, tmp_path, monkeypatch):
    pytest.importorskip("trl", minversion="1.20", reason="older releases are not checked against")

    class Correcting(against_trl.Recorder):
        """TRL corrects only when it takes the rollouts for vLLM's."""

        def compute_loss(self, *arguments, **options):
            with monkeypatch.context() as patch:
                patch.setattr(self, "use_vllm", True)
                return super().compute_loss(*arguments, **options)

    def sampler(model, examples, temperature):
        noise = torch.tensor([math.sin(token) for each in examples for token in each.completion])
        return lone_log_probabilities(model, examples, temperature) + noise

    monkeypatch.setattr(against_trl, "Recorder", Correcting)
    monkeypatch.setattr(against_trl, "lone_log_probabilities", sampler)
    ours = {"updates_per_step": passes, "importance_cap": 2, "token_budget": 100}
    theirs = {"vllm_importance_sampling_mode": "token_truncate", "vllm_importance_sampling_clip_max": 2}
    policy, learner = make_learner(folder, **ours, **SETTINGS)
    groups = [
        sampled_by(lambda example: sampler(policy.model, [example], 0.7), examples, rewards)
        for examples, rewards in zip(GROUPS, REWARDS, strict=True)
    ]
    loss, gradients = against_trl.train_with_trl(
        folder, copy.deepcopy(policy.model), policy.tokenizer, tmp_path, passes, loss_type="dapo", **theirs
    )

    metrics, our_gradients = learn(policy, learner, groups)
    assert metrics["loss"] == pytest.approx(loss, abs=1e-4)
    assert relative_error(our_gradients, gradients) < (1e-4 if passes == 1 else 2e-3)
    assert 0.1 < metrics["truncated"] < 0.5
