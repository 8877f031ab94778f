"""A control run in the dashboard, and a person's feedback in a real Chromium."""

import json

import httpx
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from common.config.dashboard import DashboardConfig
from common.runs.folder import RunFolder
from common.runs.questions import Answer, Questions
from services.dashboard.routes import build_app
from services.dashboard.run import Run
from services.dashboard.store import Store
from services.node.terminal.summary import summary
from tests.control.worlds import configured, stored_run, waggle
from tests.dashboard import scenes
from tests.dashboard.test_page import CHROMIUM, FLAGS


def row(step, mean):
    validated = {"validation_return": mean, "validation_interval": [mean - 50, mean + 50], "best_step": 1}
    validated |= {"validation_start": -1200.0, "validation_tasks": 10}
    return {
        "step": step,
        "seconds": 1,
        "reward_mean": mean,
        "transitions": 20,
        "transitions_total": 20 * step,
    } | validated


@pytest.fixture
def asked(tmp_path):
    run = stored_run(tmp_path / "run", configured(steps=2))
    scenes.append(run, row(1, -900.0), row(2, -150.0))
    said = waggle("feedback", "ask", "--run-dir", run, "--pairs", 4, "--length", 5)
    return Questions(run), said.partition("token=")[2].split()[0]


def client(run_dir, public=False):
    runs = [Run(RunFolder(run_dir), Store(run_dir / "dashboard"))]
    return TestClient(build_app(runs, DashboardConfig(public=public), True, None), "http://127.0.0.1:8642")


@pytest.mark.parametrize(
    ("means", "headline", "words"),
    [
        ([-900.0, -150.0], "it learned", "a clear gain"),
        ([-1190.0, -1150.0], "no clear gain", "no clear change"),
        ([-1300.0, -1400.0], "it got worse", "clearly worse"),
        ([-150.0, -900.0], "it fell from its best", "The best was -150.0"),
    ],
)
def test_the_page_and_the_terminal_judge_returns_alike(tmp_path, means, headline, words):
    run, rows = stored_run(tmp_path, configured(steps=2)), [row(*each) for each in enumerate(means, 1)]
    scenes.append(run, *rows)
    [status] = client(run).get("/api/v1/runs").json()["runs"]
    assert status["verdict"]["headline"] == f"Finished: {headline}"
    assert (status["held_out"]["measure"], status["control"]["transitions"]) == ("return", 40)
    assert words in summary(rows, 2, run, [])[1]
    assert "worlds.py" not in client(run, public=True).get("/api/v1/runs").text


def test_an_answer_needs_the_newest_token_and_our_own_origin(asked):
    questions, token = asked
    ours = {"Authorization": f"Bearer {token}", "Origin": "http://127.0.0.1:8642"}

    def put(number=1, body='{"preference": "left"}', public=False, **headers):
        answering = client(questions.run_dir, public)
        return answering.put(
            f"/api/v1/runs/0/feedback/{number}", content=body, headers=ours | headers
        ).status_code

    assert [put(Authorization=each) for each in ("", "Bearer ", "Bearer wrong", token)] == [401] * 4
    assert [
        put(Origin=each) for each in ("null", "http://127.0.0.1:9", "http://example.test", "http://[")
    ] == [403] * 4
    assert [put(5), put(public=True), put(body=" " * 2000)] == [404, 404, 413]
    bad = {"preference": "both"}, {"ratings": [0, 3]}, {"ratings": [3]}, {"rating": 3}, []
    assert {put(body=json.dumps(each)) for each in bad} == {422}
    assert questions.answered() == []
    assert put() == 200 and questions.answer_to(1) == Answer(preference="left")
    assert not any(
        token.encode() in path.read_bytes() for path in questions.run_dir.rglob("*") if path.is_file()
    )
    waggle("feedback", "ask", "--run-dir", questions.run_dir, "--pairs", 0)
    assert put() == 401
    assert client(questions.run_dir, True).get("/api/v1/runs/0/feedback/1/left.webp").status_code == 404


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
def test_a_person_sees_the_curve_and_judges_clips_by_keyboard(asked, tmp_path):
    (questions, token), faults = asked, []
    options = "--run-dir", questions.run_dir, "--port", scenes.free_port()
    with scenes.dashboard(tmp_path / "log", *options) as process, sync_playwright() as playwright:
        scenes.eventually(lambda: httpx.get(f"{process.url}/readyz", trust_env=False, timeout=60).is_success)
        arguments = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS.split())]
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments).new_page()
        page.set_default_timeout(60000)
        page.set_viewport_size({"width": 360, "height": 700})
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(f"{process.url}/#feedback")
        expect(page.get_by_text("To answer, open the address")).to_be_visible()
        page.keyboard.press("ArrowLeft")
        expect(page.get_by_role("alert").filter(has_text="That answer was not saved")).to_be_visible()

        page.goto(f"{process.url}/#feedback?token={token}")
        expect(page.get_by_text("Pair 1", exact=True)).to_be_visible()
        assert token not in page.url
        expect(page.get_by_alt_text("The right clip of pair 1")).to_have_js_property("naturalWidth", 31)
        assert page.locator("html").evaluate("root => root.scrollWidth") == 360
        for key, then in [
            ("ArrowLeft", "Pair 2"),
            ("Backspace", "Pair 1"),
            ("ArrowRight", "Pair 2"),
            ("5", "Now rate the right"),
            ("2", "Pair 3"),
            ("S", "Pair 4"),
            ("ArrowDown", "That was the last"),
        ]:
            page.keyboard.press(key)
            expect(page.get_by_text(then)).to_be_visible()

        page.get_by_role("link", name="Overview").click()
        expect(
            page.get_by_role("img", name="Validation return. Trained: from -1,200.0 to -150.0")
        ).to_be_visible()
        expect(page.get_by_role("link", name="Curriculum")).to_be_hidden()
    assert faults == []
    expected = [Answer(preference="right"), Answer(ratings=(5, 2)), Answer(), Answer(preference="equal")]
    assert [questions.answer_to(number) for number in questions.answered()] == expected


@pytest.mark.parametrize(("start_spread", "is_clear"), [(50.0, True), (400.0, False)])
def test_a_gain_is_clear_only_beyond_the_untrained_agents_own_spread(tmp_path, start_spread, is_clear):
    run = stored_run(tmp_path / "run", configured(steps=1))
    scenes.append(run, last := row(1, -900.0) | {"validation_start_spread": start_spread})
    assert ("a clear gain" in summary([last], 1, run, ())[1]) == is_clear
    assert ("it learned" in client(run).get("/api/v1/runs").text) == is_clear
