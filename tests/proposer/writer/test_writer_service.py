"""The writer on a real broker, with the real evaluator and a stand-in for a chat server."""

import asyncio
import json
import threading

import pytest
from structlog.testing import capture_logs

from common.bus.lifetime import first_of
from common.bus.messages import CodeTask
from common.config.layers import load_config
from common.errors import BadInput
from services.proposer.sources import load_tasks
from services.proposer.writer import examples, service
from services.proposer.writer.requests import as_reply
from services.proposer.writer.shelf import Shelf
from tests.proposer.writer.stand_ins import chat_server, evaluate, new_writer, reply, run, until

SEVENS = reply("sevens", "seven times `x`", "7 * x")
NINES = reply("nines", "nine times `x`", "9 * x")


def saved_yield(folder):
    return json.loads((folder / "writer" / "yield.json").read_text())


def test_valid_drafts_become_tasks_and_the_rest_are_counted_by_flaw(broker, grader, tmp_path, monkeypatch):
    monkeypatch.setenv("WRITER_API_KEY", "sk-test")
    monkeypatch.setattr(service, "_LEAST_REST_SECONDS", 0)
    script = [
        SEVENS,
        "I cannot do that.",
        None,
        (200, {"choices": [{"message": {"content": SEVENS[:85]}, "finish_reason": "length"}]}),
        reply("same", "five", "5"),
        reply("renamed", "seven times `x`", "8 * x"),
        reply("week", "the days in `x` weeks", "8 * x - x", range(20, 28)),
        reply("volume", "the volume of a box with sides `x`", "x * x * x"),
        reply("bricks", "the bricks in a staircase", "sum(i for i in range(x + 1))"),
        as_reply(examples.FARE),
        reply("adult", "whether `x` is over 3", "x > 3"),  # it passes the tests of `big` by luck
    ]
    with chat_server(*script) as server, capture_logs() as logs:
        writer = new_writer(tmp_path, vary=0, **server.options)
        assert writer.take() is None
        run(broker, grader, writer, until(lambda: len(server.calls) > len(script)))
    (first, shareable), (second, _) = writer.take(), writer.take()
    assert writer.take() is None
    assert first.id.startswith("written/") and shareable
    assert (first.level, first.family, first.tests[:2]) == (
        3,
        "written",
        ("assert sevens(1) == 7", "assert sevens(2) == 14"),
    )
    assert "adult" in second.prompt
    assert saved_yield(tmp_path)["scratch"] == {
        "written": 11,
        "valid": 2,
        "dropped": {
            "no reference": 2,
            "cut short": 1,
            "constant answer passes": 1,
            "duplicate": 2,
            "one of our tasks": 1,
            "held out": 1,
            "copies an example": 1,
        },
    }
    assert any("1 valid of 1 from scratch" in line["event"] for line in logs)
    assert server.calls[0]["key"] == "Bearer sk-test"
    read = load_tasks(str(tmp_path / "writer" / "tasks.jsonl"))
    assert [(t.id, t.tests, t.level, t.reference) for t in read] == [
        (t.id, t.tests, 3, t.reference) for t in (first, second)
    ]


def test_a_restart_keeps_the_counts_and_knows_what_was_written(broker, grader, tmp_path):
    for script in ([SEVENS], [SEVENS, NINES]):
        with chat_server(*script) as server:
            writer = new_writer(tmp_path, shareable=False, vary=1, send_private=True, **server.options)
            run(broker, grader, writer, until(lambda s=server, n=len(script): len(s.calls) > n))  # noqa: B008
    task, shareable = writer.take()
    assert "nines" in task.prompt and not shareable
    assert saved_yield(tmp_path)["variation"] == {"written": 3, "valid": 2, "dropped": {"duplicate": 1}}


def test_writing_pauses_while_enough_tasks_are_ready(broker, grader, tmp_path):
    async def script():
        await until((tmp_path / "writer" / "tasks.jsonl").exists)
        await asyncio.sleep(0.5)
        assert len(server.calls) == 1
        assert "sevens" in writer.take()[0].prompt
        assert "nines" in (await until(writer.take))[0].prompt

    with chat_server(SEVENS, NINES) as server:
        writer = new_writer(tmp_path, ready=1, **server.options)
        run(broker, grader, writer, script())


def test_a_draft_waits_for_an_evaluator_and_the_proposer_does_not(broker, grader, tmp_path):
    async def script():
        await until(lambda: server.calls)
        await asyncio.sleep(0.3)
        assert (writer.take(), len(server.calls)) == (None, 1)
        return await first_of(evaluate(broker, grader), until(writer.take))

    with chat_server(SEVENS) as server:
        writer = new_writer(tmp_path, **server.options)
        assert "sevens" in run(broker, None, writer, script())[0].prompt


def test_a_server_that_fails_is_asked_again_in_the_way_that_it_wants(broker, grader, tmp_path):
    refusal = {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens' instead."}}
    with chat_server((503, {}), (400, refusal), SEVENS) as server, capture_logs() as logs:
        writer = new_writer(tmp_path, **server.options)
        run(broker, grader, writer, until(writer.take))
    assert "max_tokens" not in server.calls[2] and server.calls[2]["max_completion_tokens"] == 320
    assert any("answered 503" in line["event"] for line in logs if line["log_level"] == "warning")


def test_a_stop_hangs_up_on_a_silent_server(broker, tmp_path):
    with chat_server() as server:
        writer = new_writer(tmp_path, group_size=3, seconds=3600, **server.options)
        run(broker, None, writer, until(lambda: len(server.calls) == 3))
        for thread in threading.enumerate():
            if thread.name.startswith("writer"):
                thread.join()  # as the interpreter does when it exits


def test_a_refused_key_ends_the_writer_with_a_sentence(broker, tmp_path):
    with chat_server((401, {})) as server, pytest.raises(BadInput, match="Put it in WRITER_API_KEY"):
        run(broker, None, new_writer(tmp_path, **server.options), until(lambda: False))


@pytest.mark.parametrize(
    ("settings", "sentence"),
    [
        (["url=http://127.0.0.1:1"], "set model to the name"),
        (["url=http://127.0.0.1:1", "model=m", "learn=true"], "cannot learn here"),
        (["learn=true", "group_size=1"], "at least 2"),
        (["url=localhost:11434", "model=m"], "an address such as"),
    ],
)
def test_settings_that_cannot_work_are_refused_as_they_are_read(settings, sentence):
    with pytest.raises(BadInput, match=sentence):
        load_config(overrides=[f"proposer.writer.{setting}" for setting in settings])


def test_only_the_newest_tasks_are_kept_and_a_damaged_line_costs_only_itself(tmp_path):
    shelf = Shelf(tmp_path)
    shelf.tasks.extend(CodeTask(id=str(n), prompt="p", tests=("assert f()",)) for n in range(1005))
    shelf.write(shelf.changes())
    path = tmp_path / "tasks.jsonl"
    path.write_bytes(path.read_bytes()[:-20])
    (tmp_path / "yield.json").write_text('{"format": 1, "proposed": -1}')
    again = Shelf(tmp_path)
    assert [task.id for task in again.tasks] == [str(n) for n in range(5, 1004)]
    assert again.counts.proposed == 0
    assert sorted(file.name for file in tmp_path.glob("*.damaged")) == ["tasks.damaged", "yield.damaged"]


@pytest.mark.parametrize("name", ["yield.json", "tasks.jsonl"])
def test_a_newer_file_is_refused_and_kept(tmp_path, name):
    (tmp_path / name).write_text('{"format": 2}')
    with pytest.raises(BadInput, match="Upgrade Waggle"):
        Shelf(tmp_path)
    assert (tmp_path / name).exists()


def test_what_could_not_be_saved_is_saved_later(tmp_path):
    shelf = Shelf(tmp_path / "later" / "writer")
    shelf.counts.count("scratch", "calls fail")
    shelf.write(shelf.changes())
    (tmp_path / "later").mkdir()
    shelf.write(shelf.changes())
    assert saved_yield(tmp_path / "later")["scratch"]["dropped"] == {"calls fail": 1}
