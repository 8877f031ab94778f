"""Waggle's speed on this CPU. Each result is stored in --out as it comes, and is not measured again."""

import argparse
import signal
import sys
from pathlib import Path

import structlog

from benchmarks.speed import sampling, trl_probe
from benchmarks.speed.cases import CASES, MODEL, case_config
from benchmarks.speed.comparison import LEARNING_CASES, SIDES, measure_gain, measure_trl
from benchmarks.speed.report import report
from benchmarks.speed.results import Results
from benchmarks.speed.waggle_side import measure_node
from common.config.schema import Config
from common.errors import BadInput, WaggleError
from common.machine import thread_budget
from services.proposer.sources import load_tasks


def probe(options: argparse.Namespace, results: Results) -> None:
    """Find TRL's fastest settings on this machine."""
    configs = [_trial_config(options, case) for case in ("as-used", "equal-work")]
    trl_probe.require_trl()
    if options.redo:  # once for both searches, which share most trials
        results.forget("trial-")
    for config in configs:
        trl_probe.tune(results, config)


def _trial_config(options: argparse.Namespace, case: str) -> Config:
    return case_config(case.removesuffix("-lora"), options.model, options.tasks, 1, options.set)


def compare(options: argparse.Namespace, results: Results) -> None:
    """Train with a whole node and with TRL, one after the other."""
    for case in options.cases:
        config = case_config(case, options.model, options.tasks, options.steps, options.set)
        if "waggle" in options.sides:
            measure_node(results, f"{case}-waggle", config, options.redo, case in LEARNING_CASES)
        if "trl" in options.sides and (case != "as-used-lora" or options.trl_lora):
            tuning = trl_probe.UNTUNED
            if not options.untuned:
                tuning = trl_probe.chosen_for(results, _trial_config(options, case))
            measure_trl(results, case, config, tuning, options.redo)


def gain(options: argparse.Namespace, results: Results) -> None:
    """Score each side's final weights, and the untrained model, on the validation tasks."""
    measure_gain(results, options.cases, options.validation_tasks, options.samples, options.redo)


def scaling(options: argparse.Namespace, results: Results) -> None:
    """Run the node at fixed length with more tasks, and with longer rollouts."""
    (few, many), (short, long) = options.tasks_per_step, options.new_tokens
    for tasks, tokens in dict.fromkeys([(few, short), (many, short), (few, long)]):
        sizes = {"tasks_per_step": tasks, "max_new_tokens": tokens, "group_size": options.group_size}
        sizes["checkpoint_every"] = options.steps  # after the last step, where it is not timed
        overrides = [*options.set, *(f"solver.{key}={value}" for key, value in sizes.items())]
        config = case_config("equal-work", options.model, options.tasks, options.steps, overrides)
        measure_node(results, f"scaling-{tasks}x{options.group_size}x{tokens}", config, options.redo, False)


def sample(options: argparse.Namespace, results: Results) -> None:
    """Time our sampler alone, and llama.cpp's batched decoding."""
    if bool(options.gguf) != bool(options.llama_bin):
        raise BadInput("Give both --llama-bin and --gguf, or neither to time our sampler alone.")
    program = sampling.find_program(options.llama_bin, options.gguf) if options.gguf else ""
    work = {key: getattr(options, key) for key in ("rows", "prompt_tokens", "new_tokens")}
    work["threads"] = thread_budget(options.threads)
    for precision in options.precisions:
        sampling.measure_ours(results, options.model, precision, work, options.redo)
    for model in options.gguf:
        sampling.measure_llama(results, program, model, work, options.redo)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    each = {}
    actions = {"probe": probe, "compare": compare, "gain": gain, "scaling": scaling, "sampling": sample}
    for name, action in (actions | {"report": None}).items():
        summary = action.__doc__ if action else "Print what has been measured, as every command does."
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        command.set_defaults(action=action, tasks=None)
        add = each[name] = command.add_argument
        add("--out", type=Path, required=True, metavar="FOLDER", help="where results are kept")
        if action:
            add("--redo", action="store_true", help="replace the stored results of this command")
        if name in ("probe", "compare", "scaling", "sampling"):
            add("--model", default=MODEL, help="a Hub id or a folder")
        if name in ("probe", "compare", "scaling"):
            add("--tasks", required=True, help="MBPP, or any other source of tasks")
            add("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `waggle up`")

    add = each["compare"]
    add("--cases", nargs="+", choices=CASES, default=list(CASES), help="the work to compare on")
    add("--sides", nargs="+", choices=SIDES, default=SIDES, help="the trainers to run")
    add("--steps", type=positive, default=5, help="in each run")
    add("--trl-lora", action="store_true", help="run TRL in as-used-lora too")
    add("--untuned", action="store_true", help="skip the probe, and give TRL plain settings")
    add = each["gain"]
    add("--cases", nargs="+", choices=LEARNING_CASES, default=["as-used"], help="whose weights to score")
    add("--validation-tasks", type=positive, default=90, help="at most")
    add("--samples", type=positive, default=4, help="for each task")
    add = each["scaling"]
    add("--tasks-per-step", type=positive, nargs=2, default=[4, 40], help="the base, and the larger")
    add("--new-tokens", type=positive, nargs=2, default=[128, 1024], help="the base, and the larger")
    add("--group-size", type=positive, default=2, help="rollouts for each task")
    add("--steps", type=positive, default=2, help="the second is the first that holds the optimiser's state")
    add = each["sampling"]
    add("--llama-bin", type=Path, metavar="FOLDER", help=f"the folder that holds {sampling.PROGRAM}")
    add("--gguf", type=Path, nargs="+", default=[], metavar="FILE", help="the same model, converted")
    add("--precisions", nargs="+", choices=["auto", "fp32", "bf16"], default=["auto", "fp32"], help="ours")
    add("--rows", type=positive, nargs="+", default=[1, 8, 32], help="sampled together")
    add("--prompt-tokens", type=positive, default=100, help="shared by the rows")
    add("--new-tokens", type=positive, default=128, help="for each row")
    add("--threads", type=positive, help="by default, one for each core")
    return top


def main() -> None:
    options = parser().parse_args()
    results = Results(options.out.absolute())
    # Our connection to a node's bus would remark on the broker's start and end.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the measurement ends with us
    try:
        if options.tasks is not None:
            load_tasks(options.tasks)
        if options.action:
            options.action(options, results)
        print(report(results))
    except (WaggleError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from the last finished measurement.")


if __name__ == "__main__":
    main()
