"""Whether a vLLM server suits this run, found out before anything on it is changed."""

import statistics
from dataclasses import dataclass

import torch

from common.errors import BadInput
from common.language.network import Example, Ids
from common.language.policy import Policy
from services.solver.vllm_engine.connection import Refused, Waiting, ask
from services.solver.vllm_engine.weights import rank_slot

UNTOUCHED = "default"  # vLLM's version of the weights that it started with

_TEXT = (
    "Write a function that counts the words of a sentence, please.\n```python\ndef count_words(sentence):\n"
    '    """Words are whatever stands between spaces."""\n    return len(sentence.split())\n```\n'
    "It splits the text, and then says how many parts there are."
)
_MOST_GAP = 0.15  # in the mean log-probability of a token: above bf16's rounding, below another model's


@dataclass(frozen=True)
class Likeness:
    """How likely the starting model finds a fixed text. Names and paths differ between hosts; this cannot."""

    ids: Ids
    logps: list[float]


@dataclass(frozen=True)
class Served:
    name: str
    context: int
    dtype: torch.dtype
    adapts: bool  # it takes the adapter alone


@torch.no_grad()
def take_likeness(policy: Policy) -> Likeness:
    ids = tuple(policy.tokenizer(_TEXT, add_special_tokens=False)["input_ids"])[: min(policy.context - 1, 96)]
    return Likeness(ids, policy.network.log_probabilities([Example(ids[:1], ids[1:])], 1.0, False).tolist())


def survey(url: str, likeness: Likeness, lora_rank: int, family: str) -> Waiting:
    """What is served. `family` begins the version of any weights that descend from this run's model."""
    card = (yield from ask(url, "/v1/models"))["data"][0]
    info = yield from ask(url, "/server_info?config_format=json")
    model, lora = info["vllm_config"]["model_config"], info["vllm_config"]["lora_config"]
    slot, lacking = rank_slot(lora_rank), []
    adapts = bool(slot and lora)
    if model["logprobs_mode"] != "processed_logprobs":
        lacking.append("--logprobs-mode processed_logprobs")
    if adapts and lora["max_lora_rank"] < lora_rank:
        lacking.append(f"--max-lora-rank {slot}")
    if adapts and not info["vllm_env"]["VLLM_ALLOW_RUNTIME_LORA_UPDATING"]:
        lacking.append("VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 in its environment")
    if lacking:
        raise BadInput(f"The vLLM server at {url} must be started with {' and '.join(lacking)}.")
    if model["quantization"] and not adapts:
        raise BadInput(f"The vLLM server at {url} is quantised, so it cannot load ours. Start it without.")

    version = (yield from ask(url, "/weight_info"))["weight_version"]
    if version != UNTOUCHED and (adapts or not version.startswith(family)):
        raise BadInput(f"The vLLM server at {url} holds weights that another run loaded. Start it again.")
    if version == UNTOUCHED and not (yield from _is_alike(url, card, likeness)):
        raise BadInput(
            f"The vLLM server at {url} serves {card['root']}, which is not the model that this run began "
            "with. Start it with that model."
        )
    dtype = torch.bfloat16 if model["dtype"].endswith("bfloat16") else torch.float32
    return Served(card["id"], card["max_model_len"], dtype, adapts)


def _is_alike(url: str, card: dict, likeness: Likeness) -> Waiting:
    ids = likeness.ids[: card["max_model_len"] - 1]
    body = {"model": card["id"], "prompt": ids, "max_tokens": 1, "temperature": 0, "prompt_logprobs": 0}
    try:
        answer = yield from ask(url, "/v1/completions", body)
    except Refused as refusal:
        if refusal.status == 400 and "vocabulary" in str(refusal):
            return False
        raise
    rows = answer["choices"][0]["prompt_logprobs"][1:]
    theirs = [row[str(id_)]["logprob"] for id_, row in zip(ids[1:], rows, strict=True)]
    return statistics.fmean(abs(a - b) for a, b in zip(theirs, likeness.logps, strict=False)) < _MOST_GAP
