"""The torch engine against transformers' `generate`, and the packed update against a plain padded one.

python benchmarks/gpu.py [--device cuda] [--model FOLDER or SHAPE] [--new-tokens N] [--lora-rank N]

The work is equal: prompts are random tokens with no common start, every rollout runs to its limit, and every
group is trained. Each contender has a process to itself. A shape has random weights and needs no download.
"""

import argparse
import json
import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tokenizers
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from common.bus.messages import CodeTask, Proposal
from common.config.solver import SolverConfig
from common.errors import BadInput, WaggleError
from common.language.engine import TorchEngine
from common.language.learner import GrpoLearner
from common.language.network import Example
from common.language.policy import add_adapter, load_model, load_policy
from common.language.sampler import Request
from common.learning.protocols import Attempt, Scored

SIZES = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
SHAPES = {  # the architecture, SIZES, and the width of a head
    "tiny": ("qwen2", (512, 64, 128, 2, 4, 2), 16),
    "smollm2-135m": ("llama", (49152, 576, 1536, 30, 9, 3), 64),
    "qwen2.5-0.5b": ("qwen2", (151936, 896, 4864, 24, 14, 2), 64),
    "qwen2.5-1.5b": ("qwen2", (151936, 1536, 8960, 28, 12, 2), 128),
    "qwen3-0.6b": ("qwen3", (151936, 1024, 3072, 28, 16, 8), 128),
}
TEMPERATURE = 0.8

Options = argparse.Namespace
Groups = list[list[Example]]
Work = Callable[
    [], float
]  # returns the tokens sampled or the gradient's length, to show that the work is equal


def our_sampling(options: Options, groups: Groups) -> Work:
    engine = TorchEngine(load_policy(options.folder, options.device, options.dtype, None), seed=0)
    requests = [Request(group[0].prompt, options.new_tokens) for group in groups]
    return lambda: sum(
        len(each.ids)
        for ended in engine.generate(requests, options.group_size, TEMPERATURE, None)
        for each in ended
    )


def plain_sampling(options: Options, groups: Groups) -> Work:
    model = load_model(options.folder, options.dtype)[0].to(options.device).eval()
    model.generation_config = transformers.GenerationConfig(
        do_sample=True,
        temperature=TEMPERATURE,
        top_k=0,
        max_new_tokens=options.new_tokens,
        num_return_sequences=options.group_size,
        pad_token_id=0,
        cache_implementation="static" if options.compile else None,
    )
    inputs = padded([group[0].prompt for group in groups], options.device)
    return lambda: model.generate(**inputs)[:, inputs["input_ids"].shape[1] :].numel()


def our_update(options: Options, groups: Groups) -> Work:
    config = SolverConfig(
        lora_rank=options.lora_rank, token_budget=options.token_budget, temperature=TEMPERATURE, guided=False
    )
    learner = GrpoLearner(
        load_policy(options.folder, options.device, options.dtype, options.lora_rank), config
    )
    proposal = Proposal(id="p", task=CodeTask(id="t", prompt="Random tokens.", tests=("assert True",)))
    scored = [
        Scored(Attempt(proposal, (), 0, tuple(group)), tuple(rewards(options).tolist())) for group in groups
    ]
    return lambda: learner.learn(scored, lambda done, total: None)["grad_norm"]


def plain_update(options: Options, groups: Groups) -> Work:
    """Mixed precision, a fused optimiser, logits only where they are needed, and no checkpointing."""
    model = load_model(options.folder, options.dtype if options.lora_rank else torch.float32)[0]
    if options.lora_rank:
        add_adapter(model, options.lora_rank)
    model.to(options.device).eval()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, weight_decay=0.0, fused=True)
    rows = [prompt + completion for group in groups for prompt, completion in group]
    each, new = rewards(options).to(options.device), options.new_tokens
    advantages = ((each - each.mean()) / (each.std() + 1e-4)).repeat(len(groups))
    batch = max(1, options.token_budget // max(map(len, rows)))

    def update() -> float:
        for first in range(0, len(rows), batch):
            inputs = padded(rows[first : first + batch], options.device)
            positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
            with torch.autocast(options.device.type, torch.bfloat16, enabled=options.dtype == torch.bfloat16):
                logits = model(
                    **inputs, position_ids=positions, logits_to_keep=new + 1, use_cache=False
                ).logits
            logps = (logits[:, :-1].float() / TEMPERATURE).log_softmax(-1)
            chosen = logps.gather(2, inputs["input_ids"][:, -new:, None]).sum((1, 2))
            (-(chosen * advantages[first : first + batch]).sum() / (len(rows) * new)).backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(norm)

    return update


def padded(rows: list[tuple[int, ...]], device: torch.device) -> dict[str, torch.Tensor]:
    ids = pad_sequence([torch.tensor(row) for row in rows], True, -1, "left").to(device)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def rewards(options: Options) -> torch.Tensor:
    return (torch.arange(options.group_size) % 2).float()


def measure(prepare: Callable[[Options, Groups], Work], options: Options, groups: Groups) -> dict[str, float]:
    """The first run, which compiles and captures, is timed apart. On a CPU, memory is the process's."""
    work, is_cuda = prepare(options, groups), options.device.type == "cuda"
    seconds, results = [], []
    for _ in range(1 + options.repeats):
        started = time.perf_counter()
        results.append(work())
        if is_cuda:
            torch.cuda.synchronize(options.device)
        seconds.append(time.perf_counter() - started)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_reserved(options.device) if is_cuda else resident
    return {
        "seconds": round(statistics.median(seconds[1:]), 4),
        "first_seconds": round(seconds[0], 4),
        "peak_gib": round(peak / 2**30, 2),
        "tokens" if prepare in (our_sampling, plain_sampling) else "first_grad_norm": round(results[0], 5),
    }


def compare(ours: Callable, plain: Callable, options: Options, groups: Groups) -> dict[str, object]:
    results = {}
    for name, prepare in (("waggle", ours), ("transformers", plain)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[name] = process.submit(measure, prepare, options, groups).result()
    return results | {"speedup": round(results["transformers"]["seconds"] / results["waggle"]["seconds"], 2)}


def save_shape(name: str, folder: Path) -> Path:
    if name not in SHAPES:
        raise BadInput(f"{name} is neither a model's folder nor a shape. The shapes are {', '.join(SHAPES)}.")
    architecture, sizes, width = SHAPES[name]
    settings = dict(zip(SIZES.split(), sizes, strict=True), head_dim=width, max_position_embeddings=32768)
    config = transformers.AutoConfig.for_model(architecture, **settings, tie_word_embeddings=True)
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    letters = tokenizers.Tokenizer(tokenizers.models.BPE({"f": 0}, []))  # a model loads only with a tokeniser
    transformers.PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
    return folder


def random_groups(options: Options) -> Groups:
    draw, vocabulary = (
        random.Random(0),
        range(transformers.AutoConfig.from_pretrained(options.folder).vocab_size),
    )
    lengths = [
        draw.randint(-(-options.prompt_tokens // 2), options.prompt_tokens) for _ in range(options.tasks)
    ]
    return [
        [
            Example(prompt, tuple(draw.choices(vocabulary, k=options.new_tokens)))
            for _ in range(options.group_size)
        ]
        for prompt in [tuple(draw.choices(vocabulary, k=length)) for length in lengths]
    ]


def parse() -> Options:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--model", default="qwen2.5-0.5b", help=f"a folder, or one of {', '.join(SHAPES)}")
    parser.add_argument("--precision", choices=["bf16", "fp32"], help="by default bf16 on a GPU that has it")
    parser.add_argument("--compile", action="store_true", help="let `generate` compile with a static cache")
    counts = {  # the default and the least
        "tasks": (8, 1),
        "group-size": (8, 2),
        "prompt-tokens": (192, 1),
        "new-tokens": (128, 1),
        "token-budget": (4096, 16),
        "lora-rank": (0, 0),
        "repeats": (3, 1),
    }
    for name, (default, _) in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    for name, (_, least) in counts.items():
        if getattr(options, name.replace("-", "_")) < least:
            parser.error(f"--{name} must be at least {least}.")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try the script without one: --device cpu --model tiny")
    return options


def main() -> None:
    options = parse()
    is_cuda = options.device == "cuda"
    has_bf16 = is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    options.precision = options.precision or ("bf16" if has_bf16 else "fp32")
    report = vars(options) | {"hardware": torch.cuda.get_device_name() if is_cuda else "cpu"}
    options.device = torch.device(options.device)
    options.dtype = torch.bfloat16 if options.precision == "bf16" else torch.float32
    with tempfile.TemporaryDirectory() as scratch:
        given = Path(options.model)
        options.folder = (
            given if (given / "config.json").is_file() else save_shape(options.model, Path(scratch))
        )
        groups = random_groups(options)
        report["sampling"] = compare(our_sampling, plain_sampling, options, groups)
        report["update"] = compare(our_update, plain_update, options, groups)
    print(
        json.dumps(report | {"torch": torch.__version__, "transformers": transformers.__version__}, indent=2)
    )


if __name__ == "__main__":
    try:
        main()
    except WaggleError as error:
        raise SystemExit(str(error)) from None
    except torch.OutOfMemoryError:
        raise SystemExit("The GPU ran out of memory. Lower --token-budget or --tasks.") from None
