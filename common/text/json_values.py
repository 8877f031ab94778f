"""JSON Lines and JSON, with the line on which each value starts."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common.errors import BadInput
from common.text.decoding import MAX_BYTES, read_text

# Files joined with `cat` keep their byte order marks, and people leave commas between rows.
_GAP = re.compile(r"[\s\ufeff,]*")
# What people write in JSON although it is not allowed. Strings are matched only to step over them.
_LOOSE = re.compile(
    r"""  "[^"\\]*(?:\\.[^"\\]*)*"?          # a string
        | (?://|\#)[^\n]*                    # a comment
        | /\*.*?(?:\*/|\Z)                   # a block comment
        | ,(?=\s*[}\]])                      # a trailing comma
        | \xa0                               # a no-break space""",
    re.DOTALL | re.VERBOSE,
)


def read_json_lines(path: Path, limit: int = MAX_BYTES) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object in a file, with its line number. Pretty-printed objects and a JSON array are read too."""
    for line, value in json_values(read_text(path, limit), str(path)):
        if not isinstance(value, dict):
            raise BadInput(f"{path}, line {line}: expected a JSON object, such as {{...}}, on each line.")
        yield line, value


def json_values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """The values that follow one another in `text`. An array at the top stands for its items."""
    # Not strict, so that a real tab or line break inside a string is what it looks like.
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats)
    position, counted, line, in_array, tidied = 0, 0, 1, False, False
    while (position := _skip(text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, position + 1
            continue
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            if not tidied:  # only now, so that clean files are read at the decoder's full speed
                text, tidied = text[:position] + _LOOSE.sub(_blanked, text[position:]), True
                continue
            at = f"column {error.colno}" + (f" of line {error.lineno}" if error.lineno != line else "")
            problem = f"{error.msg.removesuffix(' at')} at {at}"
            if error.msg == "Expecting ',' delimiter":  # the decoder says so whichever of them it lacks
                problem = f"before {at}, it lacks a comma, a }} or ], or a \\ before a quote inside a string"
            raise BadInput(f"{name}, line {line}: this is not valid JSON ({problem}).") from None
        except RecursionError:
            raise BadInput(f"{name}, line {line}: the JSON is nested too deeply.") from None
        except ValueError as error:
            raise BadInput(f"{name}, line {line}: {str(error).partition(';')[0]}.") from None
        yield line, value
    if in_array:
        raise BadInput(f"{name}, line {line}: the JSON array is never closed. Is the file cut short?")


def item_lines(text: str, key: str, line: int) -> Iterator[int]:
    """The line of each item of the array under `key`, in the valid object that starts on `line`."""
    found = re.search(re.escape(json.dumps(key)) + r"\s*:\s*\[", text)
    if found is None or (above := text.count("\n", 0, found.end())) < line - 1:
        return iter(())
    return (above + item_line for item_line, _ in json_values(text[found.end() - 1 :], key))


def _blanked(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else re.sub(".", " ", match[0])


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key[:60]!r} appears twice in one object")
        fields[key] = value
    return fields
