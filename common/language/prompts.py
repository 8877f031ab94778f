"""A code task as the model reads it, and the model's tokens as an answer."""

import re
from functools import cache
from typing import Any

from common.bus.messages import CodeTask
from common.language.network import Ids
from common.language.statements import OPENING, statement

_CLOSING = re.compile(r"^[ \t]*```", re.MULTILINE)
_SLOT = "\ue000"


class CodeFormat:
    def __init__(self, tokenizer: Any, end_ids: frozenset[int]) -> None:
        self._tokenizer = tokenizer
        self._end_ids = end_ids
        self._specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._opening = self._encode(OPENING)
        self._opening_length = len(self._text(self._opening))
        self._has_backtick = cache(lambda token: "`" in self._decode((token,)))

    def prompt(self, task: CodeTask) -> Ids:
        text = statement(task).encode(errors="replace").decode()
        if not self._tokenizer.chat_template:
            return self._encode(f"{text}\n\n{OPENING}", add_special_tokens=True, split_special_tokens=True)
        if not any(special in text for special in self._specials):
            return self._encode(self._chat(text))
        # A task that spells a control token, such as the end of a turn, must not act as one.
        before, _, after = self._chat(_SLOT).partition(_SLOT)
        return self._encode(before) + self._encode(text, split_special_tokens=True) + self._encode(after)

    def completion(self, code: str) -> Ids:
        """The tokens with which the model would have written `code`."""
        text = code.encode(errors="replace").decode().replace("\r\n", "\n").strip() + "\n```"
        # Encoded behind the opening, since some tokenisers put a space before a text's first word.
        whole, start = self._encode(OPENING + text, split_special_tokens=True), len(self._opening)
        return (
            whole[start:] if whole[:start] == self._opening else self._encode(text, split_special_tokens=True)
        )

    def is_over(self, completion: Ids) -> bool:
        if completion[-1] in self._end_ids:
            return True
        return self._has_backtick(completion[-1]) and bool(_CLOSING.search(self._decode(completion)))

    def answer(self, completion: Ids) -> str:
        text = self._decode(completion[:-1] if completion[-1] in self._end_ids else completion)
        fence = _CLOSING.search(text)
        return OPENING + (text[: fence.end()] if fence else text)

    def _chat(self, text: str) -> str:
        rendered: str = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": text}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        return rendered + OPENING

    def _encode(self, text: str, **options: bool) -> Ids:
        options = {"add_special_tokens": False, "verbose": False} | options
        return tuple(self._tokenizer(text, **options)["input_ids"])

    def _decode(self, ids: Ids) -> str:
        """Decoded behind the opening, since some tokenisers drop the space that starts a text."""
        return self._text(self._opening + ids)[self._opening_length :]

    def _text(self, ids: Ids) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))
