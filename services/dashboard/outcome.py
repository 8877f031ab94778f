"""What the validation scores amount to, in a few words and with the figures."""

from services.dashboard.trend import Score, Trend


def outcome_of(trend: Trend | None, pairing: str | None = None) -> tuple[str, str]:
    """`pairing` is the game and the opponent behind the scores, if they are of games."""
    if not trend:
        return "not measured", "There is no validation score, so it is not known whether the model improved."
    latest, best = trend.latest, trend.best
    noun = "task" if pairing is None else "game"
    counted = f"{latest.tasks:,} validation {noun}{'' if latest.tasks == 1 else 's'}"
    change = f"from {latest.start:.1%} untrained to {latest.rate:.1%}"
    figures = f"On {counted}, the model went {change} at step {latest.step:,}."
    chance, peak = f"Chance alone could move it by {100 * trend.margin:.0f} points.", f"{best.rate:.1%}"
    if pairing is not None:
        figures = f"In {counted} of {pairing}, the win rate went {change} at step {latest.step:,}."
    if latest.spread is not None:
        noun = "episode"
        figures = (
            f"In {latest.tasks:,} validation episode{'s' * (latest.tasks != 1)}, the mean return went from "
            f"{latest.start:,.1f} untrained to {latest.rate:,.1f} at step {latest.step:,}."
        )
        chance, peak = f"Chance alone could move it by {trend.margin:,.0f}.", f"{best.rate:,.1f}"
    if latest.by_exploitability:
        figures = (
            f"Exploitability went from {latest.exploitability_start:.3f} chips a hand untrained to "
            f"{latest.exploitability:.3f} at step {latest.step:,}; 0 cannot be beaten. "
            f"The win rate in {pairing} went {change}."
        )
        chance, peak = _aside(latest, trend), f"{best.exploitability:.3f}"
    words, remark = {
        "few tasks": (f"too few {noun}s to tell", f"So few {noun}s cannot tell this from luck."),
        "moving": ("not measured", "That opponent changes with the model, so this shows nothing."),
        "gain": ("it learned", chance),
        "plateau": ("it learned", f"It has made no clear gain since step {trend.level_since:,}."),
        "worse": ("it got worse", chance),
        "fell": ("it fell from its best", f"It had reached {peak} at step {best.step:,}."),
    }.get(trend.shape, ("no clear gain", chance if trend.margin else ""))
    return words, f"{figures} {remark}".strip()


def _aside(latest: Score, trend: Trend) -> str:
    if trend.shape == "gain" and latest.rate < latest.start:
        return "That can be progress: sound play gives up small pots that reckless betting wins."
    return ""
