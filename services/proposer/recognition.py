"""Is a peer's task one of ours? Ids prove nothing, so tasks are known by their text and their tests."""

import heapq
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from common.bus.messages import CodeTask, Question, Recognition, StdioTest, Task

MARKS = 16  # of a held-out task's phrases, and as many of its tests, stand for it
SHARED_PHRASES, SHARED_TESTS = 0.75, 0.6  # of those marks; a task that has more resembles it

# What can change without changing the check: a function's name, a comment, and a message.
_INCIDENTAL = re.compile(r"\b[^\W\d]\w*(?=\()|#.*|,\s*['\"][^'\"]*['\"]\s*(#.*)?$")


class Catalogue:
    def __init__(self, proposed: Iterable[Task], others: Iterable[Task] = ()) -> None:
        """`others` are tasks that we can make, though our proposer does not hand them out."""
        self._by_prompt: dict[str, list[tuple[CodeTask, bool]]] = defaultdict(list)
        self._questions: dict[str, list[tuple[Question, bool]]] = defaultdict(list)
        self._holders: dict[int, list[int]] = defaultdict(list)  # for a mark, indices into `_enough`
        self._enough: list[float] = []
        for tasks, is_proposed in ((proposed, True), (others, False)):
            for task in tasks:
                if task.split != "train":
                    phrases = _phrases(task.prompt)
                    # A question as short as `1 + 2 + 3 =` resembles any task with those numbers in it.
                    if isinstance(task, CodeTask) or len(phrases) >= MARKS:
                        self._index(phrases, SHARED_PHRASES)
                if isinstance(task, Question):
                    self._questions[_plain(task.prompt)].append((task, is_proposed))
                    continue
                self._by_prompt[_plain(task.prompt)].append((task, is_proposed))
                if task.split != "train":
                    self._index(_checks(task), SHARED_TESTS)

    def recognise(self, task: Task) -> Recognition:
        if isinstance(task, Question):
            return self._recognise_question(task)
        # Our own source has the first word on a task's split, and within it "held out" has.
        namesakes = sorted(
            self._by_prompt.get(_plain(task.prompt), []), key=lambda e: (not e[1], e[0].split == "train")
        )
        checks = _checks(task, keep_names=True)
        # Tasks may share a prompt. Then only its very tests show which of them the peer means.
        identical = [entry for entry in namesakes if _checks(entry[0], keep_names=True) == checks]
        meant = identical[:1] or namesakes
        if any(ours.split != "train" for ours, _ in meant):
            return Recognition(held_out=True)
        if meant:
            ours, is_proposed = next((entry for entry in meant if entry[0].id == task.id), meant[0])
            return Recognition(task=ours, proposed=is_proposed)
        text = "\n".join([task.prompt, task.stub, task.setup, *map(str, task.tests)])
        marks = _phrases(text) | _checks(task)
        shared = Counter(index for mark in marks for index in self._holders.get(mark, ()))
        return Recognition(held_out=any(count >= self._enough[index] for index, count in shared.items()))

    def _recognise_question(self, question: Question) -> Recognition:
        """By its text alone. A generator's questions all look alike, and unknown ones are never used."""
        namesakes = self._questions.get(_plain(question.prompt), [])
        if any(ours.split != "train" for ours, _ in namesakes):
            return Recognition(held_out=True)
        exact = [entry for entry in namesakes if entry[0].prompt == question.prompt]
        for ours, is_proposed in exact or namesakes:
            return Recognition(task=ours, proposed=is_proposed)
        return Recognition()

    def _index(self, marks: set[int], share: float) -> None:
        chosen = heapq.nsmallest(MARKS, marks)
        for mark in chosen:
            self._holders[mark].append(len(self._enough))
        self._enough.append(share * len(chosen))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _phrases(text: str) -> set[int]:
    words = re.findall(r"\w+", _plain(text))
    return {_mark(" ".join(words[start : start + 3])) for start in range(max(1, len(words) - 2))}


def _checks(task: CodeTask, keep_names: bool = False) -> set[int]:
    """Each assertion or input, by default whatever the function is called."""
    lines = (line if keep_names else _INCIDENTAL.sub("", line) for line in _test_lines(task))
    return {_mark("".join(line.replace('"', "'").split())) for line in lines}


def _test_lines(task: CodeTask) -> Iterator[str]:
    for test in task.tests:
        if isinstance(test, StdioTest):
            yield f"{test.input}>{test.output}"
        else:
            yield from [line for line in test.split("\n") if "assert" in line] or [test]


def _mark(text: str) -> int:
    data = text.encode(errors="replace")
    return zlib.crc32(data) << 32 | zlib.adler32(data)
