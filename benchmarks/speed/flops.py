"""The arithmetic that a step needs: matrix products only, with no padding and nothing computed twice."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks.speed.results import Record


@dataclass(frozen=True)
class Sizes:
    """Multiply-adds in a forward pass."""

    body: int  # for a token
    head: int  # for a position that gets logits
    attention: int  # for a token and one that it attends to
    adapter: int  # for a token, for each rank of LoRA


@dataclass(frozen=True)
class Work:
    read: float  # tokens that go through the model
    predicted: float  # positions that get logits
    pairs: float  # of a token and one that it attends to


def model_sizes(model: Any) -> Sizes:
    """Of a dense transformer, which may be on the meta device."""
    embeddings = [module for module in model.modules() if hasattr(module, "num_embeddings")]
    head = model.get_output_embeddings().weight
    tables = {id(head), *(id(module.weight) for module in embeddings)}
    matrices = [weight for weight in model.parameters() if weight.dim() == 2 and id(weight) not in tables]
    config = model.config
    heads = config.num_attention_heads
    width = heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
    return Sizes(
        body=sum(matrix.numel() for matrix in matrices),
        head=head.numel(),
        attention=2 * width * config.num_hidden_layers,
        adapter=sum(sum(matrix.shape) for matrix in matrices),
    )


def forward_flops(sizes: Sizes, work: Work) -> float:
    return 2 * (sizes.body * work.read + sizes.head * work.predicted + sizes.attention * work.pairs)


def update_flops(sizes: Sizes, work: Work, lora_rank: int) -> float:
    """Each product has two more in the backward pass, or one if its weight is frozen."""
    if not lora_rank:
        return 3 * forward_flops(sizes, work)
    frozen = sizes.body * work.read + sizes.head * work.predicted
    return 4 * frozen + 6 * (sizes.attention * work.pairs + lora_rank * sizes.adapter * work.read)


def tree_work(read: float, predicted: float, prompt: float, completion: float) -> Work:
    """Metrics hold no positions, so attention is counted from the mean lengths, under a causal mask."""
    pairs = (read - predicted) * prompt / 2 + predicted * (prompt + (completion - 1) / 2)
    return Work(read, predicted, pairs)


def step_flops(run: Record, step: Record) -> tuple[float, float]:
    """Of a step's sampling, and of its update."""
    sizes, solver = Sizes(**run["sizes"]), run["settings"]["shared"]["solver"]
    lengths = [prompt["tokens"] for prompt in step["prompts"]]
    prompt = sum(lengths) / len(lengths)
    completion = step["tokens_generated"] / (len(lengths) * solver["group_size"])
    read, predicted = step.get("tokens_read", 0), step.get("tokens_predicted", 0)
    # Rollouts share their start. All groups are taken to share as much as those in the update did.
    useful = step.get("tokens_useful", step.get("tokens_trained"))
    sampled = step["tokens_generated"] * (predicted / useful if predicted else 1)
    sampling = tree_work(sum(lengths) - len(lengths) + sampled, sampled, prompt, completion)
    update = tree_work(read, predicted, prompt, completion)
    # The update takes these tokens' way through the blocks from the sampler.
    replayed = (
        forward_flops(sizes, replace(update, predicted=0)) * step.get("tokens_replayed", 0) / (read or 1)
    )
    return forward_flops(sizes, sampling), update_flops(sizes, update, solver["lora_rank"]) - replayed
