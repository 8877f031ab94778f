"""From a peer's item, and what our proposer knows of its task, to the message that goes on our bus."""

import hashlib
import uuid

from common.bus.messages import CodeTask, Group, Proposal, Recognition, Rollout, Turn
from common.config.swarm import SwarmConfig
from services.bridge.items import SharedGroup, SharedProposal
from services.bridge.screening import Suspect, screen_answer


def digest(item: SharedGroup | SharedProposal) -> bytes:
    """The same for the same content, whoever sends it."""
    rest = item.answers if isinstance(item, SharedGroup) else item.task.tests
    return hashlib.sha256(ascii((type(item).__name__, item.task.prompt, rest)).encode()).digest()[:16]


def admit_proposal(task: CodeTask, peer: str, recognition: Recognition) -> Proposal:
    """It may be shared in turn, since the peer has published it."""
    return Proposal(
        id=uuid.uuid4().hex, task=recognition.task or _unverified(task), origin=peer, shareable=True
    )


def admit_group(
    shared: SharedGroup, peer: str, established: bool, recognition: Recognition, config: SwarmConfig
) -> tuple[Group | None, bool]:
    """The group, unless too little of it is left to compare, and whether any answer was suspect."""
    task = recognition.task or _unverified(shared.task)
    answers, suspect = [], False
    for text in shared.answers:
        try:
            answer = screen_answer(text, task, config.imports) if config.screen else text
        except Suspect:
            answer, suspect = None, True
        if answer is not None:
            answers.append(answer)
    if len(set(answers)) < 2:
        return None, suspect
    name = uuid.uuid4().hex
    return Group(
        id=name,
        epoch=0,
        proposal=Proposal(id=name, task=task, origin="local" if recognition.task else peer),
        rollouts=tuple(Rollout(turns=(Turn(text=answer),)) for answer in answers),
        origin=peer,
        established=established,
    ), suspect


def _unverified(task: CodeTask) -> CodeTask:
    """Under an id of our making, so that it cannot pass for one of our own in the curriculum."""
    name = hashlib.sha256(ascii((task.prompt, task.tests)).encode()).hexdigest()[:16]
    ours = {"id": f"peer/{name}", "reference": None, "split": "train", "family": "", "level": None}
    return task.model_copy(update=ours)
