"""The page in a real Chromium, fed through a real broker."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from common.bus.connection import connect
from common.bus.messages import Pulse
from common.runs.folder import RunFolder
from tests.conftest import Broker
from tests.dashboard import scenes
from tests.dashboard.episodes import THOUGHT, game_row, played, thoughtful
from tests.dashboard.scenes import HIDDEN_TEST, PEER, graded, make_run, row

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = "gpu quic background-networking component-update sync"
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
LABEL = "<b>old<br>run &amp; %{x}"  # a folder's name, which reaches Plotly

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")
expect.set_options(timeout=60000)


def send(broker, *pairs):
    async def sending():
        async with connect(broker.url, "main") as bus:
            await scenes.publish(bus, *pairs)

    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop
        thread.submit(asyncio.run, sending()).result()


def game_run(path):
    def reply(episode, dice):
        return f"{THOUGHT} \\boxed{{{MARKUP}}}" if episode.view().is_open else thoughtful(episode, dice)

    watched = scenes.Watched(make_run(path, steps=2, games={"train": ["kuhn-poker", "werewolves"]}))
    scenes.append(path, game_row(2, 0.45, exploitability=0.3, exploitability_start=0.8))
    watched.record(played("werewolves", "script", size=2, reply=reply))
    return path


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A live run whose services are only their pulses, and finished ones to compare it with."""
    folder = tmp_path_factory.mktemp("page")
    broker = Broker(folder / "broker")
    run_dir, old = make_run(folder / "live", 10), make_run(folder / LABEL, 50, {50: 0.27}, steps=50)
    scenes.write_bridge_status(run_dir, {PEER: MARKUP}, **scenes.on_a_chain(MARKUP))
    options = ["--run-dir", run_dir, "--compare", old, "--nats", broker.url, "--port", scenes.free_port()]
    options += ["--compare", game_run(folder / "games")]

    async def pulse():
        async with connect(broker.url, "main") as bus:
            usage = {
                "instance": "a",
                "ready": True,
                "memory_bytes": 2**28,
                "cpu_seconds": 1,
                "uptime_seconds": 1,
            }
            while broker.process.poll() is None:
                for service in ("proposer", "solver", "evaluator", "bridge"):
                    await bus.announce(Pulse(service=service, **usage))
                await asyncio.sleep(1)

    broker.start()
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(asyncio.run, pulse())
            with RunFolder(run_dir).own("bridge"), scenes.dashboard(folder / "log", *options) as process:
                scenes.eventually(lambda: scenes.fetch(f"{process.url}/readyz").status_code == 200)
                hostile = {"text": MARKUP, "family": MARKUP, "prompt": MARKUP}
                send(broker, graded("a", (1, 0), **hostile), graded("b", (1, 0), origin=PEER, **hostile))
                yield SimpleNamespace(url=process.url, run_dir=run_dir, broker=broker)
        finally:
            broker.kill()


@pytest.fixture(scope="module")
def tab(node):
    """One page for all, since loading Plotly takes most of the time."""
    arguments = ["--no-first-run", *(f"--disable-{name}" for name in FLAGS.split())]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=arguments).new_page()
        page.set_default_timeout(60000)
        page.faults = []
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("console", lambda message: message.type == "error" and page.faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(node.url) or page.faults.append(request.url)
        )
        page.goto(node.url)
        yield page


@pytest.fixture
def page(tab):
    """Any error fails the test, a breach of the content security policy among them."""
    tab.set_viewport_size({"width": 1200, "height": 900})
    yield tab
    faults, tab.faults = tab.faults, []
    assert faults == []


def visit(page, view):
    link = page.get_by_role("navigation").get_by_role("link", name=view)
    link.click()
    expect(link).to_have_attribute("aria-current", "page")


def test_the_verdict_and_the_curves_follow_the_run(page, node):
    visit(page, "Overview")
    expect(page.get_by_role("heading", level=1)).to_have_text("Too early to tell")
    scenes.append(node.run_dir, row(11, 0.6))
    expect(page.get_by_role("heading", level=1)).to_have_text("Learning")
    curve = page.get_by_role("img", name="Validation pass rate. Trained: from 25.0% to 60.0%")
    expect(curve.locator(".point")).to_have_count(2)
    page.get_by_text("Show as a table").first.click()
    expect(page.get_by_role("row", name="11 60.0% 25.0%")).to_be_visible()


def test_markup_in_a_name_a_family_or_an_answer_stays_text(page):
    visit(page, "Curriculum")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_label("Family")).to_have_value(MARKUP)
    for view in ("Groups", "Swarm"):
        if view == "Swarm":
            visit(page, view)
            expect(page.get_by_role("rowheader").get_by_role("link")).to_have_text(MARKUP)
        page.locator(".group summary").click()
        expect(page.locator(".answer pre").first).to_have_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)


def test_the_leaderboard_says_what_points_are_worth_and_markup_in_a_name_stays_text(page):
    visit(page, "Leaderboard")
    expect(page.get_by_text("Points are self-reported")).to_be_visible()
    expect(page.get_by_role("row", name=MARKUP)).to_contain_text("1.61e+60")
    expect(page.get_by_role("row", name="calm-sage-scout this node")).to_contain_text("1,250")
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_market_shows_beliefs_bets_and_balance_and_markup_in_a_clue_stays_text(page):
    visit(page, "Market")
    expect(page.locator(".clue")).to_contain_text(MARKUP)
    choices = page.get_by_role("list", name="Choices").get_by_role("listitem")
    expect(choices).to_have_text([f"{MARKUP} 120.0 staked62%", "Bo6%", "Cy 77.2 staked31%"])
    expect(page.locator(".figures .value")).to_have_text(["912.5", "197.2", "Playing"])
    expect(page.get_by_role("row", name=f"4 / 0 {MARKUP} 120.0 placed")).to_be_visible()
    expect(page.get_by_role("row", name="3 82.5 claimed")).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)


def test_runs_are_compared_and_markup_in_a_charts_label_stays_text(page):
    visit(page, "Compare")
    expect(page.get_by_role("row", name=LABEL)).to_contain_text("Finished: no clear gain")
    chart = page.get_by_role("img", name="Training reward")
    chart.locator(".nsewdrag").hover()
    expect(chart.locator(".hoverlayer")).to_contain_text(LABEL)


def test_a_group_is_read_by_keyboard_and_stays_open_while_others_arrive(page, node):
    visit(page, "Curriculum")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".group")).to_have_count(1)
    page.get_by_label("Step").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".failure")).to_contain_text(HIDDEN_TEST)
    expect(page.locator(".advantage")).to_have_text(["advantage +0.58", "advantage 0.00", "advantage +0.58"])
    send(node.broker, graded("c", (0, 0), step=2))
    scenes.eventually(lambda: '"failed"' in scenes.fetch(f"{node.url}/api/v1/runs/0/groups").text)
    with page.expect_response("**/api/v1/runs?"):
        expect(page.get_by_text("Holding still")).to_be_visible()
    expect(page.locator(".group[open] summary")).to_be_focused()
    for key in ("Enter", "Shift+Tab"):
        page.keyboard.press(key)
    expect(page.locator(".group")).to_have_count(2)


def test_every_view_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    signs = {"Curriculum": ".tile", "Groups": ".group", "Swarm": ".group"}
    signs |= {"Leaderboard": ".ranks td", "Market": ".choices"}
    for view in ("Overview", *signs, "System", "Compare"):
        visit(page, view)
        expect(page.locator(signs.get(view, ".main-svg")).first).to_be_visible()
        assert page.locator("html").evaluate("root => root.scrollWidth") == 360, view


def test_the_theme_follows_the_system_until_the_reader_chooses(page):
    visit(page, "Overview")
    plot = page.locator(".main-svg").first
    page.emulate_media(color_scheme="dark")
    expect(plot).to_have_css("background-color", "rgb(27, 29, 34)")
    page.get_by_role("button", name="Dark", pressed=True).click()
    expect(plot).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.fixture
def games(page):
    page.get_by_label("Run", exact=True).select_option("games")
    yield page
    page.get_by_label("Run", exact=True).select_option("live")


def test_a_run_in_games_has_its_own_curves_and_no_curriculum(games):
    visit(games, "Overview")
    expect(games.get_by_role("heading", level=1)).to_have_text("Finished: it learned")
    for curve in ("Exploitability: from 0.800 to 0.300", "against random: from 50.0% to 45.0%", "from 5.0%"):
        expect(games.get_by_role("img", name=curve)).to_be_visible()
    expect(games.get_by_role("row", name="tic-tac-toe against")).to_contain_text("30.0% 24%\u201337%")
    expect(games.get_by_role("link", name="Curriculum")).to_be_hidden()


def test_an_episode_is_stepped_through_from_a_seat_on_a_phone_and_markup_stays_text(games):
    games.set_viewport_size({"width": 360, "height": 700})
    visit(games, "Groups")
    games.get_by_text("werewolves, against script").click()
    games.get_by_role("link", name="Replay 1").press("Enter")
    expect(games.locator(".told")).to_have_count(7)
    expect(games.locator(".reply")).to_contain_text(THOUGHT)
    games.get_by_role("button", name="good").first.press("Enter")
    expect(games.locator(".told")).to_have_count(1)
    expect(games.locator("main")).not_to_contain_text(THOUGHT)
    games.keyboard.press("ArrowRight")
    games.get_by_role("button", name="Next").click()
    expect(games.locator(".place")).to_contain_text("Turn 3 of")
    expect(games.locator(".lines .new")).to_have_count(0)  # a werewolf's move is no news to the good
    games.get_by_role("slider", name="Turn").press("End")
    expect(games.locator(".lines .new").last).to_contain_text("win.")
    expect(games.locator(".lines")).to_contain_text(MARKUP)
    expect(games.locator("main img, main b")).to_have_count(0)
    assert games.locator("html").evaluate("root => root.scrollWidth") == 360


def test_a_peers_episode_of_a_game_that_is_not_ours_shows_its_bare_turns(page, node):
    send(node.broker, played("kuhn-poker", origin=PEER))
    scenes.eventually(lambda: "itself" in scenes.fetch(f"{node.url}/api/v1/runs/0/groups?kind=peer").text)
    visit(page, "Swarm")
    page.get_by_text("kuhn-poker, against itself").click()
    page.get_by_role("link", name="Replay 1").click()
    expect(page.get_by_text("This game is not in the run's config.")).to_be_visible()
    expect(page.locator(".reply")).to_contain_text(THOUGHT)


def test_an_old_verdict_does_not_outlast_the_connection(page):
    headline = page.get_by_role("heading", level=1)
    page.context.set_offline(True)
    expect(headline).to_have_text("The dashboard does not answer")
    page.context.set_offline(False)
    expect(headline).not_to_have_text("The dashboard does not answer")
    page.faults = [fault for fault in page.faults if "ERR_INTERNET_DISCONNECTED" not in fault]
