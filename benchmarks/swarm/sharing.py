"""The wide runs: small models that take turns, alone or sharing, and each sample as many rollouts."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from benchmarks.swarm.small import SOLVER, small_tasks
from benchmarks.swarm.turns import Node, Referee
from common.config.schema import Config

POINTS = 4  # on the curve, after the start


def run_small(models: Sequence[Path], seed: int, steps: int, learning_rate: float, split: str) -> dict:
    """One model is a lone node. A group reaches the others a step after it was sampled, as over the DHT."""
    tasks = small_tasks()
    held_out = [task for task in tasks if task.split == split]
    solver = SOLVER | {"learning_rate": learning_rate}
    configs = [Config.model_validate({"seed": 100 * seed + i, "solver": solver}) for i in range(len(models))]
    with contextlib.closing(Referee(configs[0])) as referee:
        nodes = [Node(model, config, tasks, referee) for model, config in zip(models, configs, strict=True)]
        results = [
            {"model": model.name, "steps": [], "curve": [[0, node.pass_rate(held_out)]]}
            for model, node in zip(models, nodes, strict=True)
        ]
        for step in range(1, steps + 1):
            sent = []
            for index, (node, result) in enumerate(zip(nodes, results, strict=True)):
                sent += [(index, group) for group in node.sample()]
                result["steps"].append(node.learn())
                if step % max(1, steps // POINTS) == 0 or step == steps:
                    result["curve"].append([step, node.pass_rate(held_out)])
            for index, group in sent:
                for node in (node for other, node in enumerate(nodes) if other != index):
                    node.receive(f"peer{index}", group)
    return {"nodes": results}
