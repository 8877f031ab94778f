"""Run folders that a release wrote are resumed, scored and exported by today's code."""

import contextlib
import json
import shutil
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file

from common.bus.messages import CodeTask
from common.runs.formats import RUN
from common.runs.metrics import read_metrics
from common.runs.questions import Answer, Questions
from services.dashboard.store import Store
from services.evaluator.feedback.samples import read_feedback
from services.proposer.writer.shelf import Shelf
from tests.control.worlds import waggle
from tests.e2e.conftest import Workplace
from tests.formats import write
from tests.formats.pinned import FORMATS, SCORING, last_logits, teach_writer, writer_model
from tests.surface.printed import printed

LANGUAGE = ["code", "code-all-weights", "code-sharded", "games"]
CONTROL = ["control", "feedback"]


def expected(version, kind):
    return json.loads((version / f"{kind}.json").read_bytes())


def stored(run, step, part, owner="solver"):
    """With any shards joined, and by nothing of Waggle's."""
    files = [load_file(each) for each in sorted(run.glob(f"{owner}/checkpoints/step-{step:06d}/{part}.*"))]
    pieces = {name: [file[name] for file in files if name in file] for file in files for name in file}
    return {name: np.concatenate(each) if each[0].ndim else each[0] for name, each in pieces.items()}


def resume(run, *more):
    """Takes a third step, at a learning rate of 0. Returns the learner's state before and after it."""
    weights, before, rows = stored(run, 2, "weights"), stored(run, 2, "learner"), metrics(run)
    settings = "solver.learning_rate=0", "cluster.ranks=1", "cluster.actors=0", "dashboard.enabled=false"
    with contextlib.closing(Workplace(run.parent, run.parent / "model")) as place:
        node = place.run("up", "--run-dir=run", "--steps=3", *(f"--set={e}" for e in (*settings, *more)))
    assert "damaged" not in node.err()
    assert metrics(run)[:-1] == rows and [row["step"] for row in metrics(run)] == [1, 2, 3]
    assert weights
    np.testing.assert_equal(stored(run, 3, "weights"), weights)
    return before, stored(run, 3, "learner")


def metrics(run):
    return read_metrics(run / "metrics.jsonl")


def check_moments(before, after, steps, squares):
    """Adam's count goes on, and no mean square falls faster than its decay, of 0.99 or more."""
    counts = [name for name in before if name.endswith(steps) and before[name]]  # a fixed weight takes none
    assert counts
    for count in counts:
        updates, name = after[count] - before[count], count.removesuffix(steps) + squares
        assert updates > 0 and before[name].any()
        assert (after[name] >= 0.989**updates * before[name]).all()


@pytest.mark.parametrize("kind", LANGUAGE[:3])
def test_a_code_run_resumes_with_its_optimiser_and_its_curriculum(run):
    def counted():
        return json.loads((run / "proposer/curriculum.json").read_bytes())["counted"]

    groups = counted()
    check_moments(*resume(run), ":step", ":exp_avg_sq")
    assert counted() == groups + 2 > 2
    printed("metrics, of code", metrics(run)[-1])


@pytest.mark.parametrize("kind", ["games"])
def test_a_game_run_resumes_with_its_optimiser_and_its_turns(run):
    before, after = resume(run, "games.batch_turns=64")  # room for every turn of the three steps
    check_moments(before, after, ":step", ":exp_avg_sq")
    assert (before["games/version"], after["games/version"]) == (2, 3)
    assert metrics(run)[-1]["turns_replayed"] == sum(row["turns"] for row in metrics(run)[:2])
    printed("metrics, of games", metrics(run)[-1])


@pytest.mark.parametrize("kind", CONTROL)
def test_a_control_run_resumes_with_its_optimisers_its_buffer_and_its_reward_models(run):
    def made():
        return {path: path.read_bytes() for path in run.glob("[fr]e*/*.safetensors")}

    models = made()
    before, after = resume(run)
    check_moments(before, after, "/steps", "/second")
    for name in filter(lambda name: name.startswith(("replay/", "critics.")), before):
        np.testing.assert_equal(after[name][: len(before[name])], before[name])
    assert printed("metrics, of control", metrics(run)[-1])["replay"] == 60
    assert made() == models


@pytest.mark.parametrize("kind", [*LANGUAGE, *CONTROL])
def test_a_run_scores_what_it_scored_then(run, version, kind):
    def answers(folder):
        return [path.read_text() for path in folder.glob("eval/*/answers.jsonl")]

    shutil.rmtree(run / "eval", ignore_errors=True)
    then, now = expected(version, kind)["eval"], waggle("eval", "--run-dir", run, *SCORING, "--json")
    [measure] = {"pass_at_1", "exploitability", "mean_return"} & set(then)
    printed(f"eval, of {kind.partition('-')[0]}", now)
    assert (now["step"], now["n"]) == (then["step"], then["n"])
    assert now[measure] == pytest.approx(then[measure], rel=1e-3)
    assert answers(run) == answers(version / kind)
    assert ("expert" in now) == (kind == "feedback")
    assert printed("status", waggle("status", "--run-dir", run, "--json"))["step"] == 2


@pytest.mark.parametrize("kind", LANGUAGE)
def test_a_language_model_is_exported_as_it_was_then(run, version, kind, tmp_path):
    waggle("export", "--run-dir", run, tmp_path / "out")
    then = pytest.approx(expected(version, kind)["logits"], abs=1e-4)
    assert last_logits(tmp_path / "out") == then
    assert last_logits(tmp_path / "model") != then
    assert "Test scores are from `waggle eval`" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize("kind", CONTROL)
def test_an_agent_is_exported_as_it_was_then(run, version, kind, tmp_path):
    waggle("export", "--run-dir", run, tmp_path / "out")
    report = waggle("eval", run / "config.yaml", "--model", tmp_path / "out", *SCORING, "--json")
    assert report["mean_return"] == pytest.approx(expected(version, kind)["eval"]["mean_return"], rel=1e-3)


@pytest.mark.parametrize("kind", ["feedback"])
def test_feedback_and_answers_are_read(run):
    assert len(read_feedback(run / "feedback/expert.safetensors").lessons) == 5
    questions = Questions(run)
    answers = [questions.answer_to(number) for number in questions.answered()]
    assert answers == [Answer(preference="left"), Answer(ratings=(2, 5))]
    assert read_feedback(questions.data(1)).header.labelled_by == "person"


@pytest.mark.parametrize("kind", ["code"])
def test_the_dashboards_history_is_read(run):
    with Store(run / "dashboard").reading() as history:
        steps = [row["step"] for row in history.execute("SELECT step FROM groups WHERE kind = 'train'")]
    assert sorted(steps) == [1, 1, 2, 2]


@pytest.mark.parametrize("kind", ["writer"])
def test_a_writer_goes_on_with_its_tasks_its_counts_and_its_optimiser(run, version):
    saved = partial(stored, run, owner="proposer/writer")
    shelf, then = Shelf(folder := run / "proposer/writer"), expected(version, "writer")
    assert list(shelf.tasks) == [CodeTask(**task) for task in then["tasks"]] != []
    assert str(shelf.counts) == then["yield"]
    assert teach_writer(writer_model(run.parent / "model", folder, learning_rate=0)) == 3
    assert saved(2, "weights")
    np.testing.assert_equal(saved(3, "weights"), saved(2, "weights"))
    check_moments(saved(2, "learner"), saved(3, "learner"), ":step", ":exp_avg_sq")


def test_this_version_is_pinned_and_cannot_be_replaced():
    assert all((FORMATS / str(RUN.newest) / kind).is_dir() for kind in write.KINDS)
    with pytest.raises(SystemExit, match="is pinned, and is never replaced"):
        write.main(["games"])
