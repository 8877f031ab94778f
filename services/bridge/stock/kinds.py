"""RL Swarm's three kinds of record, and the keys that they stand under."""

from typing import Literal

from services.bridge.dht.table import Key

Kind = Literal["rollouts", "proposals", "feedback"]

PROPOSER_KEY = b"proposer"
SOLVER_KEY = b"solver"
LIFE_SECONDS = 600
MAX_PROPOSAL_CHARACTERS = 2000  # a stock solver cuts each text of a proposal to this


def kind_at(key: Key) -> Kind:
    return "proposals" if key == PROPOSER_KEY else "feedback" if key == SOLVER_KEY else "rollouts"
