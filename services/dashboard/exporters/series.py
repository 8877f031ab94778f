"""The metrics that Prometheus and OTLP carry. Their names are public, and listed in docs/telemetry.md."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Series:
    name: str  # OpenTelemetry's
    description: str
    unit: Literal["", "s", "By"] = ""
    is_counter: bool = False

    @property
    def prometheus_name(self) -> str:
        """As OpenTelemetry translates it, so that both ways into Prometheus give the same name."""
        unit = {"": "", "s": "_seconds", "By": "_bytes"}[self.unit]
        return self.name.replace(".", "_") + unit + ("_total" if self.is_counter else "")


@dataclass(frozen=True)
class Point:
    series: Series
    value: float
    labels: dict[str, str] = field(default_factory=dict)
    since: float | None = None  # when a counter was 0, unless that was when the run began


def _counter(name: str, description: str, unit: Literal["", "s"] = "") -> Series:
    return Series(name, description, unit, is_counter=True)


# By key of metrics.jsonl: the value of the last step that had one.
LATEST = {
    "step": Series("waggle.step", "The last finished step."),
    "seconds": Series("waggle.step.duration", "How long the last step took.", "s"),
    "ended_at": Series("waggle.step.timestamp", "When the last step ended, since 1970.", "s"),
    "reward_mean": Series("waggle.train.reward_mean", "The mean reward of the last step's rollouts."),
    "pass_rate": Series("waggle.train.pass_rate", "The share of the last step's rollouts that passed."),
    "tokens_per_second": Series("waggle.train.tokens_per_second", "The speed of the last step's sampling."),
    "loss": Series("waggle.update.loss", "The last update's loss."),
    "grad_norm": Series("waggle.update.grad_norm", "The norm of the last update's gradient."),
    "surprisal": Series("waggle.update.surprisal", "The mean surprisal of the last update's tokens."),
    "clipped": Series("waggle.update.clipped", "The share of the last update's tokens that were clipped."),
    "kl": Series("waggle.update.kl", "The last update's mean KL from the starting model."),
    "actors": Series("waggle.cluster.actors", "The actors that the learner hears from."),
    "staleness_mean": Series("waggle.cluster.staleness", "How many steps old the last step's groups were."),
    "validation_pass_rate": Series("waggle.validation.pass_rate", "The last validation's pass rate."),
    "validation_start": Series("waggle.validation.start", "The untrained model's validation score."),
    "best_step": Series("waggle.validation.best_step", "The step with the best validation score."),
    "validation_return": Series("waggle.validation.return", "A control agent's last mean validation return."),
    "transitions_total": Series("waggle.control.transitions", "The transitions that it has learned from."),
    "updates_per_second": Series(
        "waggle.control.updates_per_second", "The speed of the last step's updates."
    ),
    "learned_reward_mean": Series("waggle.control.learned_reward_mean", "For each action of the last step."),
    "exploitability": Series("waggle.validation.exploitability", "In Kuhn poker, in chips a hand."),
    "exploitability_start": Series("waggle.validation.exploitability_start", "The untrained model's."),
}

# By figure of the last `evaluations`, with the labels `game` and `opponent`.
EVALUATIONS = {
    "win_rate": Series("waggle.evaluation.win_rate", "The share of validation games that were won."),
    "draw_rate": Series("waggle.evaluation.draw_rate", "The share that were drawn."),
    "invalid_rate": Series("waggle.evaluation.invalid_rate", "The share lost by an invalid move."),
    "reward_mean": Series("waggle.evaluation.reward_mean", "The policy's mean reward in them."),
    "n": Series("waggle.evaluation.games", "The validation games that were scored."),
}

# By key of metrics.jsonl: sums over the steps that a checkpoint has committed.
TOTALS = {
    "tokens_generated": _counter("waggle.tokens.generated", "Tokens sampled in training."),
    "tokens_trained": _counter("waggle.tokens.trained", "Tokens that updates learned from."),
    "groups_sampled": _counter("waggle.groups.sampled", "The node's own groups."),
    "groups_mixed": _counter("waggle.groups.mixed", "Own groups with both a pass and a failure."),
    "groups_trained": _counter("waggle.groups.trained", "Groups in updates."),
    "groups_guided": _counter("waggle.groups.guided", "Groups that got their task's reference."),
    "foreign_groups": _counter("waggle.groups.foreign", "Peers' groups in updates."),
    "unscored": _counter("waggle.rollouts.unscored", "Rollouts that the grader failed on."),
    "prompts_skipped": _counter("waggle.prompts.skipped", "Prompts that did not fit the model."),
}
# The same, of a run that has played episodes.
GAME_TOTALS = {
    "episodes": _counter("waggle.episodes.played", "The node's own scored episodes in training."),
    "episodes_failed": _counter("waggle.episodes.failed", "Episodes that failed or ran out of time."),
    "episodes_retried": _counter("waggle.episodes.retried", "Episodes that were begun again."),
    "turns": _counter("waggle.turns.played", "The policy's turns in scored episodes."),
    "invalid_turns": _counter("waggle.turns.invalid", "The policy's turns that held no legal move."),
    "turns_trained": _counter("waggle.turns.trained", "Turns in updates."),
    "groups_dropped": _counter("waggle.groups.dropped", "Groups that a step did not wait for."),
    "prompts_cut": _counter("waggle.prompts.cut", "Prompts that lost their oldest lines."),
}
# The same, of a run whose actors are apart from its learner.
CLUSTER_TOTALS = {
    "groups_stale": _counter("waggle.groups.stale", "Groups that were dropped as too old."),
    "sync_seconds": _counter("waggle.cluster.sync_time", "Time spent sending weights to actors.", "s"),
}
PHASES = ("sampling", "grading", "learning", "validation")
PHASE_TIME = _counter("waggle.phase.time", "Time spent in each phase of a step.", "s")
COMMITTED = _counter("waggle.steps.committed", "Steps that a checkpoint has committed.")
PLANNED = Series("waggle.steps.planned", "The total of steps to reach.")

REPLICAS = Series("waggle.service.replicas", "The processes of a service that are alive.")
READY = Series("waggle.service.ready", "1 if the process is ready for work.")
MEMORY = Series("waggle.service.memory", "Resident memory, with that of its children.", "By")
CPU_TIME = _counter("waggle.service.cpu_time", "CPU time, with that of its children.", "s")
UPTIME = Series("waggle.service.uptime", "The time since the process started.", "s")
PEERS = Series("waggle.swarm.peers", "The peers that the running bridge counts.")
EXPORTER_UP = Series("waggle.exporter.up", "1 unless the exporter's last attempt failed.")
