"""Which of the peers' groups join a step, and what the model makes of them."""

import itertools
from collections import Counter

import pytest
import torch

from common.bus.messages import CodeTask, Group, Proposal, Reward, Rewards, Rollout, Turn
from common.bus.pairing import MOST_WAITING, Pairing
from common.config.schema import Config
from common.language.learner import GrpoLearner
from common.language.policy import load_policy
from services.solver.foreign import ForeignGroups
from services.solver.language.actor import CodeActor
from services.solver.language.surprise import worst_stretch
from tests.language.oracle import CPU, lone_log_probabilities, take_gradients
from tests.tiny_models import adding_tasks

TASK = CodeTask(**adding_tasks()[0], shown=1)
RIGHT, WRONG = "def f(x):\n    return x + 1", "def f(x):\n    return x + 4"
POISONED = "def f(hail):\n    return hail + 1"
SERIAL = itertools.count()


class Node:
    def __init__(self, model, **swarm):
        solver = {"tasks_per_step": 8, "max_new_tokens": 24, "lora_rank": 0, "learning_rate": 1e-3}
        self.config, self.now = Config.model_validate({"solver": solver, "swarm": swarm}), 0
        self.policy = load_policy(model, CPU, torch.float32, lora_rank=0)
        self.actor = CodeActor(self.policy, self.config.solver, seed=0)
        self.foreign = ForeignGroups(self.config, lambda: self.now)

    def receive(self, *arguments, times=1, **options):
        for _ in range(times):
            self.foreign.add(*graded(*arguments, **options))

    def choose(self):
        self.foreign.remove(choice := self.foreign.choose(self.foreign.candidates(), self.actor))
        return choice

    def senders(self):
        return Counter(group.attempt.proposal.id for group in self.choose().groups)


def graded(peer, codes=(RIGHT, WRONG), values=(1, 0), established=True, author="local", task=TASK):
    group = Group(
        id=str(next(SERIAL)),
        epoch=0,
        proposal=Proposal(id=peer, task=task, origin=author),
        rollouts=tuple(Rollout(turns=(Turn(text=f"```python\n{code}\n```"),)) for code in codes),
        origin=peer,
        established=established,
    )
    rewards = tuple(Reward(value=value, verdict="error") for value in values)
    return group, Rewards(id=group.id, epoch=0, rewards=rewards, task_id=task.id, origin=peer)


def test_a_peers_text_becomes_our_tokens_and_training_on_it_favours_the_passing_answer(tiny_model):
    node = Node(tiny_model)
    node.receive("ann")
    [group] = node.choose().groups
    texts = [node.policy.tokenizer.decode(example.completion) for example in group.attempt.trace]
    assert texts == [f"{RIGHT}\n```", f"{WRONG}\n```"] and group.attempt.guide is None

    def odds():
        with torch.no_grad():
            right, wrong = (lone_log_probabilities(node.policy.model, [e]).sum() for e in group.attempt.trace)
        return right - wrong

    before = odds()
    GrpoLearner(node.policy, node.config.solver).learn([group], lambda done, total: None)
    assert odds() > before + 0.1


def test_a_peers_mistake_is_pushed_down_only_as_far_as_we_would_make_it(tiny_model):
    node = Node(tiny_model)
    node.receive("ann")
    [group] = node.choose().groups
    right, wrong = (lone_log_probabilities(node.policy.model, [e], 0.8) for e in group.attempt.trace)
    # The advantages are ±0.707. The passing answer counts by log-probability, the other by probability.
    (0.707 * (wrong.exp().sum() - right.sum()) / (len(right) + len(wrong))).backward()
    expected = torch.nn.utils.get_total_norm(take_gradients(node.policy.model).values())
    metrics = GrpoLearner(node.policy, node.config.solver).learn([group], lambda done, total: None)
    assert metrics["grad_norm"] == pytest.approx(float(expected), rel=0.002) and not metrics["sampler_gap"]


@pytest.mark.parametrize(("ratio", "groups"), [(0, 0), (0.25, 2), (1, 8), (2, 16)])
def test_the_ratio_sets_how_many_groups_join_a_step(tiny_model, ratio, groups):
    node = Node(tiny_model, foreign_ratio=ratio)
    for peer in "abcdef":
        node.receive(peer, times=4)
    assert node.senders().total() == groups


def test_no_peer_fills_more_than_its_share_and_each_group_is_used_once(tiny_model):
    node = Node(tiny_model)
    node.receive("bob")
    node.receive("ann", times=7)
    assert [node.senders() for _ in range(4)] == [{"ann": 3, "bob": 1}, {"ann": 3}, {"ann": 1}, {}]


def test_newcomers_together_and_tasks_that_peers_wrote_have_their_own_caps(tiny_model):
    node = Node(tiny_model)
    for peer in "abcdefgh":
        node.receive(peer, established=False)
    assert node.senders().total() == 4
    node = Node(tiny_model)
    for peer in "abcdefgh":
        node.receive(peer, author=peer)
    assert node.senders().total() == 1


def test_a_flood_from_one_peer_pushes_out_only_its_own_groups(tiny_model):
    node = Node(tiny_model)
    node.receive("bob")
    node.receive("ann", times=1000)
    assert len(node.foreign.candidates()) <= 512 and node.senders()["bob"] == 1


@pytest.mark.parametrize(
    "unfit",
    [
        {"values": (1, 1)},
        {"values": (0.2, 0)},
        {"values": (None, 0)},
        {"task": TASK.model_copy(update={"split": "validation"})},
        {"task": TASK.model_copy(update={"split": "test"})},
        {"codes": (RIGHT + "\n" + RIGHT * 9, WRONG)},
        {"task": TASK.model_copy(update={"prompt": "é" * 600}), "author": "ann"},
    ],
    ids=["flat", "nearly flat", "unscored", "validation", "test", "long answer", "long prompt"],
)
def test_groups_with_no_signal_and_held_out_or_long_ones_are_never_trained_on(tiny_model, unfit):
    node = Node(tiny_model, screen=False)
    node.receive("ann", **unfit)
    assert not node.senders()


def test_a_group_goes_stale(tiny_model):
    node = Node(tiny_model)
    node.receive("ann")
    node.now = 601
    assert not node.senders()


def test_an_answer_that_our_model_would_never_write_is_refused_and_reported(tiny_model):
    node, trusting = Node(tiny_model), Node(tiny_model, screen=False)
    for each in (node, trusting):
        each.receive("ann", (POISONED, WRONG))
        each.receive("bob", (POISONED, RIGHT, WRONG), (1, 1, 0))
    choice = node.choose()
    assert [group.rewards for group in choice.groups] == [(1, 0)]
    assert [review.outcome for review in choice.reviews] == ["trained", "unlikely"]
    assert [group.rewards for group in trusting.choose().groups] == [(1, 1, 0), (1, 0)]


def test_likely_tokens_around_a_payload_do_not_hide_it():
    assert worst_stretch([0.1] * 500 + [6.5, 0, 8] + [0.1] * 500) == pytest.approx(6 - 0.5 + 7.5)
    assert worst_stretch([0.4] * 1000) == 0


def test_groups_meet_their_rewards_in_either_order_and_the_unmet_are_forgotten():
    pairs = []
    pairing = Pairing(lambda *pair: pairs.append(pair))
    first, second, late = graded("ann"), graded("bob"), graded("ann")
    short = graded("ann", values=(1,))
    for message in (first[0], first[0], second[1], first[1], second[0], first[1], *short, late[0]):
        pairing.notice(message)
    for _ in range(MOST_WAITING):
        pairing.notice(graded("ann")[0])
    pairing.notice(late[1])
    assert pairs == [first, second]
