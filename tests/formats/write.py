"""Writes the pinned run folders of this version, through the real commands. None is ever replaced.

python -m tests.formats.write [KIND]...
"""

import getpass
import json
import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from common.bus.messages import CodeTask
from common.learning.checkpoints import sealed
from common.runs.folder import RunFolder
from common.runs.formats import RUN
from common.runs.questions import Answer, Questions
from services.proposer.writer.shelf import Shelf
from tests.e2e.conftest import Workplace
from tests.formats.pinned import FORMATS, KEY, PLACE, SCORING, last_logits, teach_writer, writer_model
from tests.tiny_models import adding_tasks, build_coder, write_adding_tasks

EVERY = "threads=1 solver.device=cpu solver.keep_checkpoints=1 solver.validation_tasks=2"
LANGUAGE = "--model=model solver.precision=fp32 solver.engine=torch solver.learning_rate=0.002"
CODE = f"{LANGUAGE} --tasks=tasks.jsonl solver.tasks_per_step=2 solver.max_new_tokens=16"
WHOLE = f"{CODE} solver.guided=true solver.lora_rank=0 solver.validate_every=0"
CONTROL = (
    "pendulum control.width=8 control.batch_size=8 control.buffer_size=1000 control.max_episode_length=20 "
    "control.random_steps=1"
)
RUNS = {
    "code": f"{CODE} solver.guided=true solver.lora_rank=2 --dashboard",
    "code-all-weights": WHOLE,
    "code-sharded": f"{WHOLE} cluster.actors=1 cluster.ranks=2 cluster.learner.sharding=fsdp",
    "games": f"kuhn-poker {LANGUAGE} solver.lora_rank=2 solver.tasks_per_step=4 solver.group_size=2 "
    "games.evaluation.games=kuhn-poker games.replay.size=64 games.batch_turns=16 games.dump_every=2",
    "control": CONTROL,
    "feedback": f"{CONTROL} feedback feedback.samples=200 feedback.width=4 feedback.members=2 "
    "feedback.epochs=2 feedback.correction_length=5",
}
SWARM = (
    f"{CODE} solver.lora_rank=2 solver.group_size=8 solver.learning_rate=1e-6 solver.validate_every=0 "
    "swarm.exchange_seconds=1 swarm.groups_per_minute=20 market.poll_seconds=0.5 chain.submit_seconds=3600 "
    "--steps=1000000 --share-tasks --listen=/ip4/127.0.0.1/tcp/0"
)
# What a run does without, and what only names this machine's processes.
LEFT_OUT = shutil.ignore_patterns("node", "logs", "lock", "*.svg", "*.webp", "changed.md", "*.partial")


def up(settings):
    words = f"--no-dashboard {EVERY} {settings}".split()
    return ["up", *(f"--set={word}" if "=" in word and word[0] != "-" else word for word in words)]


def train(place, kind):
    place.run(*up(RUNS[kind]), "--run-dir", kind, "--steps=2")
    if kind == "feedback":
        place.run("feedback", "ask", "--run-dir", kind, "--pairs=2")
        questions = Questions(place.folder / kind)  # made up here, and stored as the dashboard stores them
        questions.answer(1, Answer(preference="left"))
        questions.answer(2, Answer(ratings=(2, 5)))
    expected = {"eval": place.report("eval", "--run-dir", kind, *SCORING)}
    if "model" in RUNS[kind]:
        place.run("export", "--run-dir", kind, f"{kind}-export")
        expected["logits"] = last_logits(place.folder / f"{kind}-export")
    return expected


def trade(place, kind):
    """Two nodes on a local chain, until ours knows the other and has made a bet. Only its bridge stays."""
    bridge = place.folder / kind / "bridge"

    def holds(pattern, key):
        return any(json.loads(path.read_bytes())[key] for path in bridge.glob(pattern))

    chain = place.start("chain", "dev", "--port=0", "--json", "--stage-seconds=5", "--clue-seconds=3")
    place.wait_until(lambda: chain.out().endswith("\n"), chain)
    joining = [*up(SWARM), "--chain", json.loads(chain.out())["url"], "--run-dir"]
    (place.folder / kind).mkdir()
    ours = place.start(*joining, kind, "--identity", f"{kind}/{KEY}")
    friend = place.start(*joining, "friend")
    for pattern, key in [("peers.json", "peers"), ("standing.json", "peers"), ("market-*.json", "games")]:
        place.wait_until(lambda pattern=pattern, key=key: holds(pattern, key), ours)
    for process in (ours, friend, chain):
        process.terminate()
        assert process.wait(100) == 0, process.err()
    for part in ("solver", "proposer"):
        shutil.rmtree(place.folder / kind / part)
    (place.folder / kind / "metrics.jsonl").unlink()
    return {"peer_id": place.report("identity", "show", "--identity", f"{kind}/{KEY}")["peer_id"]}


def draft(place, kind):
    """No tiny model writes a valid task, so the writer's own parts are handed one, and its rewards."""
    folder = RunFolder.create(place.folder / kind).path / "proposer/writer"
    folder.mkdir(parents=True)
    shelf, local = Shelf(folder), writer_model(place.folder / "model", folder)
    shelf.tasks.append(CodeTask(**adding_tasks()[0], shown=1, family="written", level=3))
    shelf.counts.count("scratch", None)
    shelf.counts.count("variation", "duplicate")
    shelf.write(shelf.changes())
    for _ in range(2):  # half of an adapter has no gradient in the first update
        teach_writer(local)
    return {"tasks": [task.model_dump(mode="json") for task in shelf.tasks], "yield": str(shelf.counts)}


def anonymise(folder, scratch):
    """As if it had been written in `PLACE`."""
    names = [re.escape(each) for each in (socket.gethostname(), getpass.getuser())]
    paths = [re.escape(str(each)) for each in (scratch, FORMATS.parents[1], Path.home(), sys.prefix)]
    private = re.compile("|".join([*paths, *(rf"\b{name}\b" for name in names)]).encode())
    for path in filter(Path.is_file, folder.rglob("*")):
        if path.suffix in (".json", ".jsonl", ".yaml"):
            path.write_text(path.read_text().replace(str(scratch), PLACE))
        if path.name == "manifest.json":
            path.write_text(json.dumps(sealed(json.loads(path.read_bytes())), indent=1))
        content = path.read_bytes()
        if path.suffix == ".safetensors":  # only its header, since weights spell any short name by chance
            content = content[8 : 8 + int.from_bytes(content[:8], "little")]
        if found := private.search(content):
            sys.exit(f"{path.relative_to(folder)} names this machine ({found[0].decode()}).")


KINDS = dict.fromkeys(RUNS, train) | {"swarm": trade, "writer": draft}


def write(kind, version):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        place = Workplace(scratch, shutil.copytree(version / "model", scratch / "model"))
        shutil.copy(version / "tasks.jsonl", scratch)
        try:
            expected = KINDS[kind](place, kind)
        finally:
            place.close()
        kept = shutil.copytree(scratch / kind, scratch / "kept" / kind, ignore=LEFT_OUT)
        (kept.parent / f"{kind}.json").write_text(json.dumps(expected, indent=1))
        anonymise(kept.parent, scratch)
        shutil.copytree(kept.parent, version, dirs_exist_ok=True)


def main(kinds, version=FORMATS / str(RUN.newest)):
    kinds = kinds or list(KINDS)
    if unknown := set(kinds) - set(KINDS):
        sys.exit(f"There is no kind {min(unknown)}. Name some of {', '.join(KINDS)}.")
    if pinned := [kind for kind in kinds if (version / kind).exists()]:
        sys.exit(
            f"{version / pinned[0]} is pinned, and is never replaced. For another format, first raise the "
            "run's version in common/runs/formats.py."
        )
    if not (version / "model").exists():
        build_coder(version / "model")
        write_adding_tasks(version / "tasks.jsonl")
    for kind in kinds:
        write(kind, version)
        print(f"Wrote {version / kind}.", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
