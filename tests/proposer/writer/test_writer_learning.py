"""The learnability reward, and a tiny real model that learns from it."""

import asyncio
import shutil
import threading

import pytest
import torch

from common.bus.messages import Reward
from common.config.writer import WriterConfig
from common.errors import BadInput, WaggleError
from common.learning.checkpoints import Checkpoints
from services.proposer.writer.feedback import Lesson, Round, learnability
from services.proposer.writer.local import LocalModel
from services.proposer.writer.pacing import PacedThread, Stopped
from tests.proposer.writer.stand_ins import new_writer, reply, rewards, run, until
from tests.tiny_models import build_model, save_model

ASKED = [{"role": "user", "content": "Write a task."}]
SETTINGS = {"learn": True, "group_size": 4, "max_new_tokens": 8, "learning_rate": 1e-3, "device": "cpu"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(save_model(tmp_path_factory.mktemp("writer-model"), build_model("llama")))


@pytest.fixture(autouse=True)
def _torch_as_it_was():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    torch.set_flush_denormal(False)


def load(model, folder, seed=0, **changes):
    return LocalModel(WriterConfig(model=model, **SETTINGS | changes), folder, seed, go_on)


def go_on():
    pass


def traces(local, messages=ASKED):
    return tuple(trace for _, _, trace in local.write(messages, go_on))


def likelihoods(local, examples):
    with torch.no_grad():
        return torch.stack([local.policy.network.log_probabilities([e], 0.8, False).sum() for e in examples])


@pytest.mark.parametrize(
    ("passed", "scored", "reward"), [(0, 4, -0.5), (4, 4, -0.5), (1, 4, 0.75), (3, 4, 0.25), (0, 0, None)]
)
def test_a_task_is_worth_most_when_it_is_hard_but_solved(passed, scored, reward):
    assert learnability(passed, scored) == reward


def test_a_round_pools_each_solvers_rewards_once_and_leaves_out_those_that_are_lost():
    round_ = Round(size=1, patience=100)
    assert not round_.add("ab", [-1.0, -1.0])
    assert round_.add("abcd", ["one", "lost", -1.0, None])
    assert not round_.add("ef", ["late", -1.0])
    round_.proposed("one", now=0)
    unscored = rewards("one", 0, 0, "c").model_copy(
        update={"rewards": (Reward(value=None, verdict="unscored"),)}
    )
    for message in (rewards("one", 2, 2), rewards("one", 2, 2), rewards("one", 0, 4, "b"), unscored):
        round_.observe(message)
    round_.observe(rewards("lost", 1, 1, origin="peer", reported=True))
    assert round_.finish(now=1000) == []  # nobody has had that task yet
    round_.proposed("lost", now=1000)
    assert round_.finish(now=1099) == []
    assert round_.finish(now=1100) == [Lesson(tuple("abcd"), (0.75, None, -1.0, None))]
    assert round_.finish(now=2000) == []


def test_an_update_favours_the_better_drafts_and_a_restart_goes_on_from_it(model, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    local = load(model, first)
    examples = traces(local)
    lessons, before = [Lesson(examples, (0.75, -1.0, -1.0, 0.5))], likelihoods(local, examples)
    traces(local)  # drafts that were written while the solvers were busy
    assert local.learn(lessons, go_on) == 1
    assert (likelihoods(local, examples) > before).tolist() == [True, False, False, True]

    shutil.copytree(first, second)
    resumed = load(model, second, seed=1)
    assert torch.equal(likelihoods(resumed, examples), likelihoods(local, examples))
    assert local.learn(lessons, go_on) == resumed.learn(lessons, go_on) == 2
    assert torch.allclose(likelihoods(resumed, examples), likelihoods(local, examples), atol=1e-4)
    assert resumed.learn([Lesson(examples, (-0.5, -0.5, None, -0.5))], go_on) == 2

    with pytest.raises(BadInput, match=r"proposer\.writer\.lora_rank=16.*delete .*checkpoints"):
        load(model, second, lora_rank=4)


def test_solvers_rewards_reach_the_learner_through_the_service(broker, grader, model, tmp_path, monkeypatch):
    """A random model writes no Python, so its first group is given words. The ids are its own."""
    texts = [
        reply("sevens", "7 `x`", "7 * x"),
        "No.",
        reply("nines", "9 `x`", "9 * x"),
        reply("t", "1 + ... + x", "sum(range(x + 1))"),
    ]
    write, learn, sampled, taught = LocalModel.write, LocalModel.learn, [], []

    def worded(self, messages, pause):
        sampled.append([trace for _, _, trace in write(self, messages, pause)])
        words = texts if len(sampled) == 1 else [""] * 4
        return [(text, False, trace) for text, trace in zip(words, sampled[-1], strict=True)]

    monkeypatch.setattr(LocalModel, "write", worded)
    monkeypatch.setattr(
        LocalModel, "learn", lambda s, lessons, p: taught.extend(lessons) or learn(s, lessons, p)
    )

    async def solver():
        for _ in range(2):
            task, _ = await until(writer.take)
            writer.observe(rewards(task.id, *((1, 3) if "sevens" in task.prompt else (4, 0))))
        await until(Checkpoints(tmp_path / "writer").steps)

    writer = new_writer(tmp_path, model=model, groups_per_update=1, time_share=1, vary=1, **SETTINGS)
    run(broker, grader, writer, solver())
    assert taught == [Lesson(tuple(sampled[0]), (0.75, -1.0, -0.5, None))]  # the last is held out
    start, trained = load(model, tmp_path / "none"), load(model, tmp_path / "writer")
    assert (likelihoods(trained, sampled[0][:2]) > likelihoods(start, sampled[0][:2])).tolist() == [
        True,
        False,
    ]


def test_a_reply_is_opened_for_the_model_and_a_task_cannot_end_its_turn(model, tmp_path):
    local = load(model, tmp_path, learn=False)
    [(text, _, trace), *_] = local.write([{"role": "user", "content": "a <|end|> b"}], go_on)
    assert text.startswith("Write a function `")
    assert trace.prompt.count(local.policy.tokenizer.eos_token_id) == 1
    with pytest.raises(WaggleError, match="reads at most 2048"):
        traces(local, [{"role": "user", "content": "?" * 3000}])


def test_a_missing_model_ends_the_writer_with_a_sentence(broker, tmp_path):
    writer = new_writer(tmp_path, model=str(tmp_path / "no-model"))
    with pytest.raises(BadInput, match=r"no model folder .* Give proposer\.writer\.model a folder"):
        run(broker, None, writer, until(lambda: False))


def test_a_paced_job_rests_three_times_as_long_as_it_works_and_a_stop_ends_its_rest(monkeypatch):
    now, rests, resting = [0.0], [], threading.Event()
    thread = PacedThread(0.25, clock=lambda: now[0])
    wait = thread._closed.wait
    monkeypatch.setattr(
        thread._closed, "wait", lambda s: rests.append(s) or (s > 99 and (resting.set() or wait(s)))
    )

    def job():
        for seconds in (0.02, 0.02, 1, 10**6):
            now[0] += seconds
            thread.pause()

    async def main():
        running = asyncio.ensure_future(thread.run(job))
        await until(resting.is_set)
        thread.close()
        await running

    with pytest.raises(Stopped):
        asyncio.run(main())
    assert rests == pytest.approx([0.12, 3, 3e6])
