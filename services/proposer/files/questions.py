"""A row that is a question: it has an answer, and no tests."""

import re
from decimal import Decimal

from common.bus.messages import Question
from common.language.answers import MAX_CHARACTERS, answer_of, as_reply
from services.proposer.files.row import Row


def is_question(row: Row) -> bool:
    """A table of both kinds has every column in every row, so what counts is which cells are filled."""
    kind = row.fields.get("kind")
    if isinstance(kind, str) and kind.strip().lower() in ("code", "question"):
        return kind.strip().lower() == "question"
    return row.has("answer") or (
        "tests" not in row.fields and bool({"answer", "question"} & row.fields.keys())
    )


def read_question(row: Row) -> Question:
    """Without its id, family and level."""
    scored = row.has("kind") and row.has("data")  # as `waggle tasks show` prints Reasoning Gym's
    scorer = row.text("scorer").strip() if scored else ""
    if not re.fullmatch(r"[a-z0-9_]{0,64}", scorer):
        raise row.error(f"`scorer` is {scorer[:60]!r}, but must name one of Reasoning Gym's generators.")
    return Question(
        id="",
        prompt=row.required("prompt", "question"),
        reference=_reference(row),
        scorer=scorer,
        data=row.text("data") if scorer else "",
    )


def _reference(row: Row) -> str | None:
    name = "answer" if row.has("answer") else "reference"
    value = row.fields.get(name)
    text = str(value).lower() if isinstance(value, bool) else row.text(name)
    if isinstance(value, float) and "e" in repr(value):  # a reply spells 1e-05 out
        text = format(Decimal(repr(value)), "f")
    # GSM8K, and the many sets that follow it, put the answer on a last line after the working.
    if not (text := text.replace("\r\n", "\n").rpartition("\n#### ")[2].strip()):
        if "answer" in row.fields and not row.has("kind"):
            raise row.error("`answer` is empty. If a reward function scores this one, add `kind: question`.")
        return None
    if len(text) > MAX_CHARACTERS:
        raise row.error(f"`{name}` is longer than {MAX_CHARACTERS:,} characters. Give only the final answer.")
    if answer_of(as_reply(text)) != text:
        raise row.error(f"`{name}` holds a tag or a fence. Give the bare answer.")
    return text
