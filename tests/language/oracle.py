"""The slow, obvious way to the numbers that the solver computes: one sequence at a time, in transformers."""

import random

import torch

from common.bus.messages import CodeTask, Proposal
from common.config.solver import SolverConfig
from common.language.learner import GrpoLearner
from common.language.network import Example
from common.language.policy import add_adapter, load_policy
from common.learning.protocols import Attempt, Scored

CPU = torch.device("cpu")


def lone_log_probabilities(model, examples, temperature=1.0):
    logps = []
    for prompt, completion in examples:
        logits = model(input_ids=torch.tensor([prompt + completion]), use_cache=False).logits[0]
        each = (logits[len(prompt) - 1 : -1].float() / temperature).log_softmax(-1)
        logps.append(each[range(len(completion)), list(completion)])
    return torch.cat(logps)


def take_gradients(model):
    gradients = {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}
    model.zero_grad()
    return gradients


def relative_error(actual, expected):
    assert actual.keys() == expected.keys()
    actual, expected = (torch.cat([each[name].flatten() for name in expected]) for each in (actual, expected))
    assert expected.norm() > 0
    return float((actual - expected).norm() / expected.norm())


def random_groups(seed=0, groups=3, size=5, longest=30):
    """Prompts with a common preamble; completions that share starts, repeat, and continue one another."""
    draw = random.Random(seed)

    def tokens(low, high):
        return tuple(draw.randrange(3, 340) for _ in range(draw.randint(low, high)))

    preamble, result = tokens(4, 4), []
    for _ in range(groups):
        prompt, completions = preamble + tokens(1, longest), [tokens(3, longest)]
        completions += [completions[0], completions[0][:2], tokens(1, 1)]
        while len(completions) < size + 1:
            completions.append(completions[0][: draw.randint(0, 3)] + tokens(1, longest))
        result.append([Example(prompt, completion) for completion in completions[-size:]])
    return result


def adapt(model):
    add_adapter(model, rank=4)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.02)
    return model.eval()


def compare(model, kind, examples, dtype=torch.float32, recompute=False, device="cpu"):
    """The largest error in a log-probability, and the relative error of the gradient."""
    expected = lone_log_probabilities(model, examples, 0.7)
    weights = torch.randn(len(expected), generator=torch.Generator().manual_seed(0))
    (expected * weights).sum().backward()
    expected_gradients = take_gradients(model)
    actual = kind(model.to(device), dtype).log_probabilities(examples, 0.7, recompute).cpu()
    (actual * weights).sum().backward()
    gradients = {name: gradient.cpu() for name, gradient in take_gradients(model).items()}
    return float((actual - expected).detach().abs().max()), relative_error(gradients, expected_gradients)


def flat(groups):
    return [example for group in groups for example in group]


def proposal(prompt="Add.", **fields):
    return Proposal(
        id=prompt[:20], task=CodeTask(id="t", prompt=prompt, **{"tests": ("assert f()",)} | fields)
    )


def scored(examples, rewards):
    return Scored(Attempt(proposal(), (), 0, tuple(examples)), tuple(rewards))


def make_learner(folder, dtype=torch.float32, seed=0, **settings):
    config = SolverConfig(**{"lora_rank": 0, "min_reward_gap": 0} | settings)
    policy = load_policy(folder, CPU, dtype, config.lora_rank, seed)
    reference = load_policy(folder, CPU, dtype, None) if config.kl_weight else None
    return policy, GrpoLearner(policy, config, reference)


def learn(policy, learner, groups):
    """The step's metrics, and the gradient that reached the optimiser in its last update."""
    gradients = {}

    def record(*_):
        gradients.update({name: p.grad.clone() for name, p in policy.trained_weights().items()})

    hook = learner._optimizer.register_step_pre_hook(record)
    metrics = learner.learn(groups, lambda done, total: None)
    hook.remove()
    return metrics, gradients
