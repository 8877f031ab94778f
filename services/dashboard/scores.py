"""Validation scores as the routes give them."""

from typing import Any

from common.runs.chance import wilson_interval
from services.dashboard.naming import game_name, player_name
from services.dashboard.trend import Evaluation, Score, Trend


def standing(trend: Trend, public: bool) -> dict[str, Any]:
    measure = (
        "exploitability"
        if trend.latest.by_exploitability
        else "rate"
        if trend.latest.spread is None
        else "return"
    )
    judged = {"measure": measure, "margin": trend.margin, "gained": trend.shape in ("gain", "plateau")}
    return shown(trend.latest, public) | judged | {"best": shown(trend.best, public)}


def shown(score: Score, public: bool) -> dict[str, Any]:
    fields = score._asdict()
    spread, before = fields.pop("spread"), fields.pop("start_spread") or 0
    if spread is None:
        now, start = wilson_interval(score.rate, score.tasks), wilson_interval(score.start, score.tasks)
    else:
        now, start = (score.rate - spread, score.rate + spread), (score.start - before, score.start + before)
    return fields | {
        "interval": now,
        "start_interval": start,
        "evaluations": [_evaluation(each, public) for each in score.evaluations],
    }


def pairing_of(trend: Trend | None, public: bool) -> str:
    """In words, the game and the opponent that the latest rate is of."""
    if not trend or not trend.latest.evaluations:
        return "its first game"
    first = trend.latest.evaluations[0]
    return f"{game_name(first.game, public)} against {player_name(first.opponent, public)}"


def _evaluation(each: Evaluation, public: bool) -> dict[str, Any]:
    rates = {"win": each.win_rate, "draw": each.draw_rate, "invalid": each.invalid_rate}
    names = {"game": game_name(each.game, public), "opponent": player_name(each.opponent, public)}
    intervals = {f"{name}_interval": wilson_interval(rate, each.n) for name, rate in rates.items()}
    return each._asdict() | names | intervals
