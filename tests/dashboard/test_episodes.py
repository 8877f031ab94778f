"""Groups of episodes, their replays, and the verdict of a run that trains in games."""

import json
import subprocess
import sys

import pytest

from common.games.catalogue import Catalogue
from common.games.replay import replay
from services.dashboard import matches, replays
from services.dashboard.signs import Signs
from tests.dashboard.episodes import THOUGHT, game_row, played
from tests.dashboard.scenes import PEER, Watched, append, make_run

FIRST = "groups/1/episodes/0"
OWN_GAME = """
import pathlib
pathlib.Path(__file__).with_name("ran").touch()

def play(seed, moves):
    ending = {"rewards": [1, -1]} if moves else {"turn": 0, "legal": ["win"]}
    return {"rules": "Win.", "history": [["You are first."], ["You are second."]], **ending}
"""


def watching(path, *train, **games):
    return Watched(make_run(path, 9, games={"train": train, **games}))


def scripted(*replies):
    left = iter(replies)
    return lambda *_: next(left)


def histories(frames, which):
    lines = []
    for frame in frames:
        view = frame["views"][which]
        lines = lines[: view["kept"]] + view["added"]
        yield lines


def test_each_seat_gets_its_own_view_at_each_turn_and_no_other_seats_reply_or_move(tmp_path):
    watched = watching(tmp_path, "werewolves")
    group, rewards = played("werewolves", "script", step=7)
    watched.record((group, rewards))
    course = replay(Catalogue(["werewolves"]), group.proposal.task, turns := group.rollouts[0].turns)
    told = [[list(episode.game.view(seat).history) for seat in range(7)] for episode in course]
    everything = watched.get(FIRST)
    assert [frame["turn"]["reply"] for frame in everything["frames"][:-1]] == [turn.text for turn in turns]
    assert [seat["reward"] for seat in everything["seats"]] == list(rewards.rewards[0].seats)
    assert everything["step"] == 7  # though scripted turns carry the version 0
    for seat, who in enumerate(everything["seats"]):
        own = watched.get(FIRST, seat=seat)
        expected = [each[seat] for each in told]
        assert list(histories(own["frames"], 0)) == list(histories(everything["frames"], seat)) == expected
        is_wolf, text = who["side"] == "werewolves", json.dumps(own["frames"])
        assert (who["player"] == "policy") == (THOUGHT in text) == ("The werewolves are" in text) == is_wolf
        others = [frame["turn"] for frame in own["frames"][:-1] if frame["turn"]["seat"] != seat]
        assert {(turn["reply"], turn["move"], turn["question"]) for turn in others} == {(None, None, None)}


def test_an_invalid_move_is_marked_and_a_long_reply_is_cut_around_its_move(tmp_path):
    watched = watching(tmp_path, "kuhn-poker")
    long = "a" * 50000 + "\\boxed{BET}" + "z" * 50000
    watched.record(played("kuhn-poker", reply=scripted("\\boxed{raise}", long, "\\boxed{fold}"), retries=1))
    found = watched.get(FIRST)
    turns = [frame["turn"] for frame in found["frames"][:-1]]
    assert [(each["move"], each["legal"]) for each in turns] == [(None, False), ("bet", True), ("fold", True)]
    assert turns[1]["reply"].startswith("…a") and len(turns[1]["reply"]) < 8100
    assert [(seat["reward"], seat["won"]) for seat in found["seats"]] == [(1, True), (-1, False)]


def test_a_group_is_bounded_and_recording_it_opens_no_game(tmp_path, monkeypatch):
    watched, pair = watching(tmp_path, "werewolves"), played("werewolves", "script", size=4)
    monkeypatch.setattr(matches, "GROUP_CHARACTERS", 3000)
    monkeypatch.delattr(Catalogue, "open")
    watched.record(pair)
    [group] = watched.get("groups")["groups"]
    assert group["answers"][0]["kept"] and not group["answers"][3]["kept"] and "episodes" not in group
    for route, status in {"1/episodes/3": 404, "1/episodes/4": 404, "2/episodes/0": 404}.items():
        assert watched.request(f"/api/v1/runs/0/groups/{route}").status_code == status
    assert watched.request(f"/api/v1/runs/0/{FIRST}?seat=7").status_code == 404
    assert watched.request(f"/api/v1/runs/0/groups/{10**30}/episodes/0").status_code == 422


@pytest.mark.parametrize(("credit", "expected"), [("role", [None, None]), ("group", [0.7071, -0.7071])])
def test_a_group_has_advantages_only_under_the_group_rule(tmp_path, credit, expected):
    watched = watching(tmp_path, "kuhn-poker", credit=credit)
    moves = [f"\\boxed{{{move}}}" for move in ("bet", "fold", "check", "bet", "fold")]
    watched.record(played("kuhn-poker", size=2, reply=scripted(*moves)))
    [group] = watched.get("groups", result="mixed", family="kuhn-poker")["groups"]
    assert [each["verdict"] for each in group["answers"]] == ["won", "lost"]
    assert [each["advantage"] for each in group["answers"]] == expected
    assert (group["statement"], group["use"]) == ("kuhn-poker, against itself", "trained")


def test_a_public_page_has_no_reasoning_no_players_name_and_no_held_out_deal(tmp_path):
    player = "model:/home/secret/model"
    watched = watching(tmp_path, "kuhn-poker", opponents=[player])
    watched.record(played("kuhn-poker", player), played("kuhn-poker", seed=4))
    append(tmp_path, game_row(10, 0.7, opponent=player))
    routes = (FIRST, f"{FIRST}?seat=0", "groups", "curves")
    for public in (False, True):
        texts = [watched.request(f"/api/v1/runs/0/{route}", public).text for route in routes]
        texts.append(json.dumps(watched.status(public)))
        assert {"secret" in text for text in texts} == {THOUGHT in text for text in texts[:2]} == {not public}
        assert watched.request("/api/v1/runs/0/groups/2/episodes/0", public).is_error == public
    assert watched.get(FIRST, public=True)["frames"][0]["turn"]["legal"]


def test_a_game_file_runs_only_for_a_live_run_that_is_training(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_GAME)
    source = f"{tmp_path}/mine.py:play"
    watched = watching(tmp_path / "run", source)
    watched.record(played(source), played(source, seed=6, origin=PEER))
    (tmp_path / "ran").unlink()
    bare = watched.get(FIRST)
    assert "Python file" in bare["reason"] and bare["frames"][0]["turn"]["move"] == "win"
    assert not (tmp_path / "ran").exists() and [seat["reward"] for seat in bare["seats"]] == [1, -1]
    live = Watched(watched.path, Signs())
    assert live.get(FIRST)["reason"]
    with watched.run.folder.own("solver"):
        assert watched.get(FIRST)["reason"] and not (tmp_path / "ran").exists()
        whole = live.get(FIRST, seat=1)
    assert whole["frames"][0]["views"] == [{"seat": 1, "kept": 0, "added": ["You are second."]}]
    assert watched.get("groups", public=True, kind="peer")["groups"] == []
    assert "mine" not in json.dumps(watched.status(public=True))


def test_a_peers_episodes_are_in_the_feed_and_what_cannot_be_replayed_says_why(tmp_path, monkeypatch):
    watched = watching(tmp_path, "kuhn-poker", "TicTacToe-v0")
    monkeypatch.setitem(sys.modules, "textarena", None)
    replays._catalogue.cache_clear()
    group, rewards = played("kuhn-poker", origin=PEER)
    other = group.proposal.task.model_copy(update={"game": "TicTacToe-v0"})
    arena = {"id": "a", "proposal": group.proposal.model_copy(update={"task": other})}
    short = {
        "id": "b",
        "rollouts": [group.rollouts[0].model_copy(update={"turns": group.rollouts[0].turns[:1]})],
    }
    watched.record((group, rewards), played("tic-tac-toe", origin=PEER))
    watched.record(*((group.model_copy(update=change), None) for change in (arena, short)))
    serials = [each["serial"] for each in watched.get("groups", kind="peer")["groups"]]
    reasons = [watched.get(f"groups/{serial}/episodes/0")["reason"] for serial in serials[::-1]]
    assert reasons[0] is None
    for reason, words in zip(
        reasons[1:], ("not in the run's config", "games extra", "not over"), strict=True
    ):
        assert words in reason


def test_a_replay_needs_neither_numpy_nor_torch_nor_textarena():
    code = "import sys; sys.modules.update(numpy=None, torch=None, textarena=None)\n"
    code += (
        "from services.dashboard.replays import _catalogue; _catalogue('werewolves').open('werewolves', 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("scores", "legal_moves", "state"),
    [
        ([(0.40, 0.30)], True, "learning"),
        ([(0.90, 0.90)], True, "worse"),
        ([(0.90, 0.79)], True, "early"),
        ([(0.50, 0.70)], False, "early"),
        ([(0.50, 0.20), (0.50, 0.30)], True, "learning"),
        ([(0.50, 0.20), (0.70, 0.60)], True, "worse"),
        ([(0.50, 0.20)] * 8, True, "flat"),
    ],
)
def test_kuhn_poker_is_judged_by_exploitability_whatever_the_win_rate(tmp_path, scores, legal_moves, state):
    watched = watching(tmp_path, "kuhn-poker", legal_moves=legal_moves)
    for step, (rate, chips) in enumerate(scores, 1):
        append(tmp_path, game_row(10 * step, rate, exploitability=chips, exploitability_start=0.8))
    with watched.run.folder.own("solver"):
        status = watched.status()
    assert status["verdict"]["state"] == state and "from 0.800 chips" in status["verdict"]["detail"]
    assert ("can be progress" in status["verdict"]["detail"]) == (scores[-1][0] < 0.5)
    assert status["held_out"]["best"]["exploitability"] == min(chips for _, chips in scores)


@pytest.mark.parametrize(
    ("opponent", "headline"), [("script", "Learning"), ("past", "Running, but not measured")]
)
def test_other_games_are_judged_by_the_win_rate_against_a_fixed_opponent(tmp_path, opponent, headline):
    watched = watching(tmp_path, "werewolves")
    append(tmp_path, game_row(10, 0.7, game="werewolves", opponent=opponent, exploitability=0.9))
    append(tmp_path, {"step": 11, "evaluations": [1, {"game": 2}]})
    with watched.run.folder.own("solver"):
        verdict = watched.status()["verdict"]
    assert verdict["headline"] == headline
    assert f"200 validation games of werewolves against {opponent}" in verdict["detail"]
