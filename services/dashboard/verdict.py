"""The answer to "is it working?", as a pure function of what is known. It never quotes a path or a log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from common.runs.chance import FEWEST_TASKS
from services.dashboard.health import Health
from services.dashboard.outcome import outcome_of
from services.dashboard.trend import Trend

State = Literal[
    "down", "stalled", "starting", "early", "learning", "flat", "worse", "finished", "stopped", "watching"
]
PATIENCE_SECONDS, WAITING_SECONDS, LOADING_SECONDS = 300, 60, 900
IDLE_STEPS, STEPS_FOR_FLAT = 20, 100

_SLOWER = "Export the best checkpoint with `waggle export`, and try a lower `solver.learning_rate`."
_NEEDED = ("broker", "solver", "actor", "evaluator", "proposer")
_WITHOUT = {
    "broker": "Without it the services cannot reach each other, so training waits.",
    "solver": "Nothing is being trained.",
    "actor": "Nothing is being sampled, so training waits.",
    "evaluator": "No answer can be graded, so training waits.",
    "proposer": "No new task arrives, so training waits.",
    "bridge": "Nothing is exchanged with peers.",
}


class Verdict(NamedTuple):
    state: State
    headline: str
    detail: str
    advice: str = ""
    service: str | None = None  # the one that is down


@dataclass(frozen=True)
class Evidence:
    step: int = 0
    steps: int | None = None
    trend: Trend | None = None
    validate_every: int | None = None
    running: bool = False  # some process of the run lives, or we listen to its broker
    supervised: bool = False
    watching: bool = False  # the node has a swarm to look at, and has never had a solver
    services: Mapping[str, Health] = field(default_factory=dict)
    phase: str | None = None  # the solver's last word
    phase_seconds: float = 0  # since that last word
    awaited: str | None = None
    disk_is_full: bool = False
    quiet_seconds: float = 0  # since a step ended, or the solver began to take steps
    slowest_step: float = 0  # of the recent ones, validation included
    idle_steps: int = 0  # the last so many changed no weight
    pairing: str | None = None  # in a run of games: the game and the opponent that the scores are of


def judge(known: Evidence) -> Verdict:
    if known.disk_is_full:  # first, since it fells other services, and leaves the last steps unsaved
        advice = "Free some space on the run folder's disk, and it goes on with nothing lost."
        return Verdict("stalled", "The disk is full", "Training is paused.", advice)
    preparing = known.phase in ("downloading", "loading")
    if known.steps and known.step >= known.steps and not preparing:
        outcome, detail = outcome_of(known.trend, known.pairing)
        return Verdict("finished", f"Finished: {outcome}", detail, "Test it with `waggle eval`.")
    needed = ("broker", "bridge") if known.watching else _NEEDED
    for name in needed:
        if known.services.get(name) in ("down", "silent"):
            return outage(name, known)
    if not known.running or known.services.get("solver") == "stopped":
        return _stopped(known)
    if known.watching:
        return Verdict("watching", "Watching the swarm", "This node trains no model. It shows peers' work.")
    return _stall(known) or (_start(known) if preparing or not known.step else _progress(known))


def outage(name: str, known: Evidence) -> Verdict:
    log, command = ("actor-*", "solver act") if name == "actor" else (name, f"{name} run")
    look = f"Read `logs/{log}.log` in the run folder"
    if known.services[name] == "silent":
        advice = f"It is frozen, or the machine is out of memory. If this lasts, restart the {name}."
        return Verdict("down", f"The {name} does not answer", _WITHOUT[name], advice, name)
    if known.supervised:
        advice = f"The node is starting it again. {look} if this keeps happening."
    elif not known.running:
        advice = f"It is why the node stopped. {look}, then resume with `waggle up`."
    elif name == "broker":
        advice = "Start nats-server, or check `--nats`. The services reconnect by themselves."
    else:
        advice = f"Read its log, and start it with `waggle {command}` or your service manager."
    return Verdict("down", f"The {name} is down", _WITHOUT[name], advice, name)


def _stopped(known: Evidence) -> Verdict:
    advice = "`waggle up` on the same run folder goes on from the last checkpoint."
    if not known.step:
        return Verdict("stopped", "Not running", "No step has been finished.", "Start it with `waggle up`.")
    outcome, detail = outcome_of(known.trend, known.pairing)
    return Verdict("stopped", f"Stopped at step {known.step:,}: {outcome}", detail, advice)


def _stall(known: Evidence) -> Verdict | None:
    patience = max(PATIENCE_SECONDS, 3 * known.slowest_step)
    if known.phase == "waiting" and known.phase_seconds > max(WAITING_SECONDS, known.slowest_step):
        whom = known.awaited or "another service"
        detail = f"The solver has waited {_span(known.phase_seconds)} for {whom}."
        return Verdict("stalled", "Stalled", detail, f"Read the log of {whom}.")
    if known.phase in ("downloading", "loading", "validating", "saving") or not known.step:
        # These take as long as they take, so only their own standstill counts.
        if not known.phase or known.phase_seconds <= max(patience, LOADING_SECONDS):
            return None
        detail = f"The solver has been {known.phase} for {_span(known.phase_seconds)} with no progress."
    elif known.quiet_seconds > patience:
        detail = f"No step has ended for {_span(known.quiet_seconds)}."
        if known.slowest_step:
            detail += f" The slowest recent one took {_span(known.slowest_step)}."
    else:
        return None
    return Verdict("stalled", "Stalled", detail, "Read the solver's log, and look at free memory and disk.")


def _start(known: Evidence) -> Verdict:
    headline, detail = {
        "downloading": ("Downloading the model", "This happens once. Training starts when it is done."),
        "loading": ("Loading the model", "Training starts when it is in memory."),
        "validating": ("Scoring the untrained model", "Later scores are compared with this one."),
    }.get(known.phase or "", ("Starting", "The first step has not ended yet."))
    return Verdict("starting", headline, detail)


def _progress(known: Evidence) -> Verdict:
    trend, detail = known.trend, outcome_of(known.trend, known.pairing)[1]
    in_games = known.pairing is not None
    if trend and trend.shape in ("worse", "fell"):
        return Verdict("worse", "Getting worse", detail, _SLOWER)
    if known.idle_steps >= IDLE_STEPS:
        cause = "Recent steps changed nothing: within each group, every answer did about as well."
        advice = "If all fail, try easier tasks or `solver.guided=true`. If all pass, try harder tasks."
        if in_games:
            cause = "Recent steps changed nothing: no episode did better or worse than expected."
            advice = "If it loses them all, try a weaker opponent or `games.legal_moves=true`."
        return Verdict("flat", "Not learning", f"{cause} {detail}", advice)
    if known.validate_every == 0:
        detail = "Validation is off, and training reward cannot show whether the model improves."
        return Verdict("early", "Running, but not measured", detail, "Set `solver.validate_every`.")
    if not trend:
        every = known.validate_every
        if every and known.step >= every:
            detail = "No step has a validation score, and training reward cannot stand in for one."
            advice = "Read the solver's log." if in_games else "Give its tasks a validation split."
            return Verdict("early", "Running, but not measured", detail, advice)
        due = f" at step {min(every, known.steps or every):,}" if every else " later"
        return Verdict("early", "Too early to tell", f"Training runs. The first validation score comes{due}.")
    if trend.shape == "moving":
        advice = "Put a fixed opponent first in `games.evaluation.opponents`."
        return Verdict("early", "Running, but not measured", detail, advice)
    if trend.shape == "gain":
        return Verdict("learning", "Learning", detail)
    if trend.latest.spread is not None:
        return _without_gain(trend, detail)
    if trend.shape == "plateau":
        advice = f"{'Other opponents' if in_games else 'Harder tasks'} or a larger model may go further."
        return Verdict("flat", "Flat, after a gain", detail, advice)
    if trend.shape == "none" and trend.latest.step >= STEPS_FOR_FLAT:
        advice = "Give it more steps, or raise `solver.validation_tasks` to see a smaller gain."
        if trend.latest.by_exploitability:
            advice = "Give it more steps, or try another `solver.learning_rate`."
        elif trend.latest.start + trend.margin >= 1:
            advice = "The untrained model already passes nearly all of them. Try harder tasks."
            if in_games:
                advice = "The untrained model already wins nearly all of them. Try a stronger opponent."
        return Verdict("flat", "Flat: no clear gain", detail, advice)
    if trend.shape == "few tasks":
        headline = f"Too few {'games' if in_games else 'tasks'} to tell"
        return Verdict("early", headline, detail, f"Validate on at least {FEWEST_TASKS}.")
    return Verdict("early", "Too early to tell", detail)


def _without_gain(trend: Trend, detail: str) -> Verdict:
    """Of a control agent."""
    if trend.shape == "plateau":
        return Verdict("flat", "Flat, after a gain", detail, "A larger `control.width` may go further.")
    if trend.shape == "none" and trend.latest.step >= STEPS_FOR_FLAT:
        advice = "Give it more steps, or try another `control.exploration` or `control.n_step`."
        return Verdict("flat", "Flat: no clear gain", detail, advice)
    return Verdict("early", "Too early to tell", detail)


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
