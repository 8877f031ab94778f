"""Keeps a node's processes running until the solver is done, and then stops them in order.

Training does not depend on the bridge, so that one is never given up.
"""

import asyncio
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from common.errors import BadInput, WaggleError
from services.node.child import Child
from services.node.exits import CRASH_LOOP, explain_exit
from services.node.journal import Journal, Say
from services.node.memory_kills import MemoryKills

SOLVER, BROKER, BRIDGE = "solver", "broker", "bridge"
RESUMPTION = "The same command goes on from the last checkpoint."


@dataclass(frozen=True)
class Patience:
    """In seconds."""

    tick: float = 0.1
    first_restart: float = 0.5  # doubled after each further end with no progress
    longest_restart: float = 15
    longest_bridge_restart: float = 300  # each start loads torch, which takes a core from training
    bridge_settled: float = 300  # after which a bridge has started well
    saving: float = 900  # for the solver to stop, when it may have something to save
    stopping: float = 10  # for anything else to stop


@dataclass
class Service:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(repr=False)
    journal: Journal
    before_start: Callable[[int], None] = lambda failures: None

    state: str = "stopped"  # or running, restarting, stopping, failed
    child: Child | None = None
    started: float = 0
    restarts: int = 0
    failures: int = 0  # since the last progress, as is `weight`
    weight: int = 0
    deadline: float = 0  # when to start it, if restarting; when to kill it, if stopping

    @property
    def over(self) -> bool:
        return self.state in ("stopped", "failed")


class Supervisor:
    def __init__(
        self,
        services: Sequence[Service],
        steps: int,
        current_step: Callable[[], int],
        say: Say,
        memory_kills: MemoryKills,
        patience: Patience = Patience(),
    ) -> None:
        self.services = services
        self.stopping = False
        self._steps = steps
        self._current_step = current_step
        self._say = say
        self._memory_kills = memory_kills
        self._patience = patience
        self._first_step = self._furthest_step = current_step()
        self.failure: WaggleError | None = None
        self._at_once = False

    def stop(self, at_once: bool = False) -> None:
        """Safe in a signal handler: the next tick does the work."""
        self.stopping = True
        self._at_once |= at_once

    async def run(self, on_tick: Callable[[], None]) -> None:
        """Returns when the run is done or was stopped in good order. Raises otherwise."""
        try:
            for service in self.services:
                self._start(service)
            while not all(service.over for service in self.services):
                on_tick()
                await asyncio.sleep(self._patience.tick)
                self._tick()
        finally:
            for service in self.services:
                if service.child:
                    service.child.close()
                    service.child, service.state = None, "stopped"
            on_tick()
        if self.failure:
            raise self.failure

    def _tick(self) -> None:
        self._memory_kills.look()
        # Steps that are taken again after a crash are not progress: the next crash may be at the same one.
        if (step := self._current_step()) > self._furthest_step:
            self._furthest_step = step
            for service in self.services:
                if service.name != BRIDGE:  # steps go on without it, so they say nothing about it
                    service.failures = service.weight = 0
        for service in self.services:
            self._tend(service)
        if self.stopping:
            self._wind_down()

    def _tend(self, service: Service) -> None:
        due = time.monotonic() >= service.deadline
        if service.child is None:
            if service.state == "restarting" and due and not self._stops_next(service):
                service.restarts += 1
                self._start(service)
            return
        status = service.child.poll()
        service.journal.take(service.child.read_lines())
        if status is not None:
            service.child.close()
            service.child = None
            self._ended(service, status)
        elif service.state == "stopping" and due:
            self._kill(service, "did not stop in time")

    def _start(self, service: Service) -> None:
        service.before_start(service.failures)
        service.started = time.monotonic()
        try:
            service.child = Child(service.command, service.environment)
            service.state = "running"
        except OSError as error:
            if service.name != BRIDGE:
                raise
            self._restart_later(service, f"The bridge could not be started: {error.strerror}.")

    def _ended(self, service: Service, status: int) -> None:
        asked = service.state == "stopping"
        service.state = "stopped"
        words = service.journal.last_words()
        end = explain_exit(service.name, status, words, self._memory_kills.just_happened())
        if status == BadInput.exit_status and self._may_refuse(service):
            self._fail(service, BadInput(words or end.sentence))
        elif asked:
            # SIGTERM itself ends only a solver that is still starting, which has nothing to lose.
            if service.name == SOLVER and status not in (0, -signal.SIGTERM) and not self.failure:
                self._fail(service, WaggleError(f"{end.sentence} {RESUMPTION}"))
        elif service.name == SOLVER and status == 0 and self._current_step() >= self._steps:
            self.stop()
        elif service.name == BRIDGE:
            service.failures = 0 if self._settled(service) else service.failures
            self._restart_later(service, f"{end.sentence} Training goes on without peers.")
        elif service.weight + end.weight >= CRASH_LOOP:
            self._fail(
                service,
                WaggleError(
                    f"The {service.name} ended {service.failures + 1} times with no progress, so the node "
                    f"has stopped. {end.sentence} Its log is {service.journal.path}."
                ),
            )
        else:
            service.weight += end.weight
            self._restart_later(service, end.sentence)

    def _may_refuse(self, service: Service) -> bool:
        """Whether its status 2 means that the command was wrong, and so ends the node."""
        if service.name == BRIDGE:
            return not (service.restarts or self.stopping or self._settled(service))
        return service.name != BROKER  # a Go program exits 2 on a panic

    def _settled(self, service: Service) -> bool:
        return time.monotonic() - service.started >= self._patience.bridge_settled

    def _restart_later(self, service: Service, why: str) -> None:
        patience = self._patience
        longest = patience.longest_bridge_restart if service.name == BRIDGE else patience.longest_restart
        wait = min(patience.first_restart * 2 ** min(service.failures, 30), longest)
        service.failures += 1
        service.state, service.deadline = "restarting", time.monotonic() + wait
        again = "" if self._stops_next(service) else f" Starting it again in {wait:g} s."
        self._say("node", "warning", why + again)

    def _fail(self, service: Service, failure: WaggleError) -> None:
        service.state = "failed"
        self.failure = self.failure or failure
        self.stop()

    def _kill(self, service: Service, why: str) -> None:
        if service.child:
            service.child.kill()
            if service.name == SOLVER:
                self.failure = self.failure or WaggleError(f"The solver {why}. {RESUMPTION}")
        service.state = "stopping" if service.child else "stopped"

    def _stops_next(self, service: Service) -> bool:
        """The solver goes first, since it may need the others to finish. The broker goes last."""
        return self.stopping and all(other.over for other in self.services if _turn(other) < _turn(service))

    def _wind_down(self) -> None:
        for service in self.services:
            if self._at_once and not service.over:
                self._kill(service, "was stopped at once, without saving")
            elif service.state == "restarting" and self._stops_next(service):
                service.state = "stopped"
            elif service.state == "running" and service.child and self._stops_next(service):
                # A node that fails as it starts should say so now, not after the model has downloaded.
                false_start = self.failure is not None and self._current_step() == self._first_step
                saving = service.name == SOLVER and not false_start
                service.deadline = time.monotonic() + (
                    self._patience.saving if saving else self._patience.stopping
                )
                service.state = "stopping"
                service.child.ask_to_stop()


def _turn(service: Service) -> int:
    return {SOLVER: 0, BROKER: 2}.get(service.name, 1)
