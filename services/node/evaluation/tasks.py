"""`waggle eval`, where the config names tasks."""

from common.config.schema import Config
from common.errors import BadInput
from common.runs.metrics import read_metrics
from services.node.evaluation.asked import Asked, Report
from services.node.evaluation.changes import as_json_lines, as_markdown
from services.node.evaluation.evidence import usual_folder, with_evidence
from services.node.evaluation.task_report import compare
from services.proposer.sources import load_tasks


def score_tasks(config: Config, asked: Asked) -> Report:
    source, split, limit = config.proposer.tasks, asked.split, asked.limit
    loaded = load_tasks(source)
    tasks = [task for task in loaded if task.split == split]
    if not tasks:
        others = " or ".join(sorted({f"--split {task.split}" for task in loaded}, reverse=True))
        raise BadInput(
            f"{source} has no {split} tasks. Score those that it has with {others}, "
            f'or give some of its rows "split": "{split}".'
        )
    if limit and limit < len(tasks):
        tasks = [tasks[index * len(tasks) // limit] for index in range(limit)]

    from services.node.evaluation.task_sitting import sit_tasks

    model, step, sittings = sit_tasks(config, tasks, asked)
    scores, pairs = compare(tasks, sittings)
    report = {"tasks": source, "split": split, "model": model, **scores} | ({"k": asked.k} if asked.k else {})
    if not (run := asked.run):
        return report
    from services.node.evaluation.task_plot import draw_tasks

    assert step is not None
    report["step"] = step
    files = {
        "answers.jsonl": as_json_lines(pairs).encode(),
        "changed.md": as_markdown(pairs).encode(errors="replace"),
        "plot.svg": draw_tasks(read_metrics(run.metrics_path), pairs, step, split),
    }
    return with_evidence(report, asked.out or usual_folder(run, report, pairs), files)
