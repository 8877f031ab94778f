"""How many of a model's drafts become tasks: `python -m benchmarks.writer FOLDER [--requests N]`.

Replies are kept in FOLDER/replies.jsonl, so the same command resumes, and one with more requests goes on.
Each run vets them all afresh, in the real sandbox and against the built-in tasks, and writes the valid ones
to FOLDER/valid.jsonl for reading. Requests alternate between the two ways, and take a random train task for
the frontier.
"""

import argparse
import asyncio
import json
import random
import time
from contextlib import closing
from pathlib import Path

from common.bus.messages import DraftQuery
from common.config.evaluator import EvaluatorConfig
from common.config.writer import WriterConfig
from common.runs.atomic import write_atomic
from services.evaluator.drafts import check_draft
from services.evaluator.grader import Grader
from services.proposer.recognition import Catalogue
from services.proposer.sources import load_tasks
from services.proposer.writer.authors import LocalAuthor, RemoteAuthor, Reply
from services.proposer.writer.frontier import Frontier
from services.proposer.writer.requests import make_request
from services.proposer.writer.shelf import Yield
from services.proposer.writer.vetting import Dropped, Vetting


class Evaluator:
    """Answers the writer's two questions as an evaluator on the bus does."""

    def __init__(self, grader):
        self.grader = grader

    async def ask_once(self, query, reply, timeout):
        if isinstance(query, DraftQuery):
            return check_draft(self.grader, query)
        return self.grader.fitness(query.task, local=False)


async def write(config, tasks, path, requests, seed):
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    if rows and rows[0]["model"] != config.model:
        raise SystemExit(f"{path} was written by another model. Name a new folder.")
    train = [task for task in tasks if task.split == "train"]
    author = RemoteAuthor(config) if config.url else LocalAuthor(config, path.parent, seed + len(rows))
    with closing(author):
        for number in range(len(rows), requests):
            dice = random.Random(f"{seed}/{number}")
            task = dice.choice(train)
            way = config.model_copy(update={"vary": number % 2})
            request = make_request(Frontier(task, task.level, shareable=True), way, dice)
            began = time.process_time()
            replies = await author.write(request.messages)
            rows.append(
                {
                    "model": config.model,
                    "way": request.way,
                    "level": request.level,
                    "asked": request.messages[-1]["content"],
                    "cpu_seconds": time.process_time() - began,
                    "replies": [[reply.text, reply.cut] for reply in replies],
                }
            )
            write_atomic(path, "".join(json.dumps(row) + "\n" for row in rows).encode())
    return rows[:requests]


async def vet(rows, tasks, folder):
    vetting, counts, valid = Vetting(Catalogue(tasks).recognise), Yield(), []
    await vetting.study(tasks, ())
    began = time.monotonic()
    with Grader(EvaluatorConfig(), workers=1) as grader:
        for row in rows:
            for text, cut in row["replies"]:
                outcome = await vetting.vet(Evaluator(grader), Reply(text, cut), row["level"])
                counts.count(row["way"], outcome.flaw if isinstance(outcome, Dropped) else None)
                if not isinstance(outcome, Dropped):
                    valid.append(outcome.model_dump(exclude_defaults=True) | {"way": row["way"]})
    (folder / "valid.jsonl").write_text("".join(json.dumps(task) + "\n" for task in valid))
    return counts.model_dump(include={"scratch", "variation"}) | {"vetting_seconds": time.monotonic() - began}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--requests", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="by default, the writer's")
    parser.add_argument("--url", help="an OpenAI-compatible server that has that model")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    config, tasks = WriterConfig(model=options.model, url=options.url, time_share=1), load_tasks("builtin")
    rows = await write(config, tasks, options.folder / "replies.jsonl", options.requests, options.seed)
    report = await vet(rows, tasks, options.folder)
    print(json.dumps(report | {"writing_cpu_seconds": sum(row["cpu_seconds"] for row in rows)}, indent=1))


if __name__ == "__main__":
    asyncio.run(main())
