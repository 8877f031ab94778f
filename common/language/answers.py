"""The answer in a reply to a question, and whether it matches a reference. Nothing here runs any of it."""

import re
import unicodedata
from decimal import Decimal

# The reply is opened for the model, so that its first token is the answer and the closing tag ends it.
OPENING, CLOSING = "<answer>", "</answer>"
MAX_CHARACTERS = 4000

_BOX = "\\boxed{"
_LABEL = re.compile(r"^(?:final )?answer:|\bthe (?:final )?answer is:?", re.IGNORECASE | re.MULTILINE)
_FENCED = re.compile(r"```[a-z]*\n(.*)\n```", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?|\.[0-9]+)")


def answer_of(reply: str) -> str:
    """The last answer that is marked as one, or else the whole reply. So a reply has one try."""
    text = reply.replace("\r\n", "\n").rpartition("</think>")[2]
    if OPENING in text or CLOSING in text:
        text = text.rpartition(OPENING)[2].partition(CLOSING)[0].strip()
        if text.startswith(_BOX) and text == f"{_BOX}{_boxed(text.removeprefix(_BOX))}}}":
            text = _boxed(text.removeprefix(_BOX))
    elif _BOX in text:
        text = _boxed(text.rpartition(_BOX)[2])
    else:
        text = _LABEL.split(text)[-1]
    fenced = _FENCED.fullmatch(text := text.strip())
    return fenced[1].strip() if fenced else text


def as_reply(answer: str) -> str:
    return f"{OPENING}{answer}{CLOSING}"


def matches(answer: str, reference: str) -> bool:
    """But for case, spacing and a final full stop. Decimal numbers match by value."""
    given, due = _plain(answer), _plain(reference)
    if _NUMBER.fullmatch(given) and _NUMBER.fullmatch(due):
        return Decimal(given.replace(",", "")) == Decimal(due.replace(",", ""))
    return given == due


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return text.removesuffix(".") or text


def _boxed(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return text
