"""The wide runs: small models that take turns, alone or sharing, and each sample as many rollouts."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.swarm.small import SOLVER, small_tasks
from benchmarks.swarm.turns import Node, Referee
from common.config.schema import Config

POINTS = 4  # on the curve, after the start


def run_small(
    models: Sequence[Path],
    seed: int,
    steps: int,
    learning_rates: Sequence[float],
    split: str,
    referee: Referee,
    foreign_ratio: float = 1,
) -> dict:
    """One model is a lone node. A group reaches the others a step after it was sampled, as over the DHT."""
    tasks = small_tasks()
    held_out = [task for task in tasks if task.split == split]
    nodes, results = [], []
    for index, (model, rate) in enumerate(zip(models, learning_rates, strict=True)):
        solver = SOLVER | {"learning_rate": rate}
        config = Config.model_validate(
            {"seed": 100 * seed + index, "solver": solver, "swarm": {"foreign_ratio": foreign_ratio}}
        )
        nodes.append(Node(model, config, tasks, referee))
        results.append({"model": model.name, "steps": [], "curve": [[0, nodes[-1].pass_rate(held_out)]]})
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
