"""Reads the rows of a JSON Lines, JSON, YAML, CSV or Parquet file."""

import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common.errors import BadInput
from common.text.decoding import MIB, decode, read_bytes
from common.text.json_values import item_lines, json_values
from common.text.yaml_values import Mapping, yaml_documents
from services.proposer.files.row import FIELDS, TEST_FIELDS, Row, field_name
from services.proposer.files.splits import SPLIT_NAMES
from services.proposer.files.table import table_rows

FORMATS = {
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".yaml": "yaml",
    ".yml": "yaml",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}
MAX_ROW_GROUP_BYTES = 2048 * MIB

_PARQUET = b"PAR1"


def format_of(name: str) -> str | None:
    """The format that a file's name promises."""
    return FORMATS.get(Path(name.lower().removesuffix(".gz")).suffix)


def read_rows(path: Path, name: str) -> Iterator[Row]:
    """The rows of the file at `path`, which errors call `name`."""
    if _is_parquet_file(path):
        return _parquet_rows(path, name)
    data = read_bytes(path)
    if data.startswith(_PARQUET) or format_of(path.name) == "parquet":
        return _parquet_rows(io.BytesIO(data), name)
    text = decode(data, name)
    match format_of(path.name) or _guess_format(text):
        case "json":
            return _json_rows(text, name)
        case "yaml":
            return _yaml_rows(text, name)
        case _:
            return table_rows(text, name)


def _is_parquet_file(path: Path) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        return file.read(len(_PARQUET)) == _PARQUET


def _guess_format(text: str) -> str:
    start = text[:4096].lstrip()
    if start.startswith(("{", "[")):
        return "json"
    first = next((line for line in start.split("\n") if line.strip() and not line.startswith("#")), "")
    return "yaml" if re.match(r"---|-(\s|$)|[\w-]+:(\s|$)", first) else "csv"


def _json_rows(text: str, name: str) -> Iterator[Row]:
    for line, value in json_values(text, name):
        if not (lists := _task_lists(value)):
            yield _row(value, f"{name}, line {line}")
        for key in lists:
            lines = item_lines(text, key, line)
            for item in value[key]:
                yield _row(item, f"{name}, line {next(lines, line)}", key)


def _yaml_rows(text: str, name: str) -> Iterator[Row]:
    for document in yaml_documents(text, name):
        lists = {key: document[key] for key in _task_lists(document)}
        for key, items in (lists or {"": document if isinstance(document, list) else [document]}).items():
            for number, item in enumerate(items, 1):
                place = f"line {item.line}" if isinstance(item, Mapping) else f"item {number}"
                if item is not None:
                    yield _row(item, f"{name}, {place}", key)


def _task_lists(value: Any) -> list[str]:
    """The keys under which a document that is not itself a task keeps its tasks, as in `{"tasks": [...]}`."""

    def is_task(item: Any) -> bool:
        return isinstance(item, dict) and any(
            field_name(key) in ("prompt", "question", *TEST_FIELDS) for key in item
        )

    if not isinstance(value, dict):
        return []
    keys = [key for key, items in value.items() if isinstance(items, list) and any(map(is_task, items))]
    return [] if keys and is_task({key: None for key in value if key not in keys}) else keys


def _row(value: Any, where: str, listed_under: str = "") -> Row:
    if not isinstance(value, dict):
        raise BadInput(f"{where}: expected a task with `id`, `prompt` and `tests`, not {repr(value)[:60]}.")
    row = Row.of(where, value.items())
    if listed_under.lower() in SPLIT_NAMES and not row.has("split"):
        row.fields["split"] = listed_under
    return row


def _parquet_rows(source: Path | io.BytesIO, name: str) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(source, pre_buffer=False, buffer_size=MIB) as file:
            names = file.schema_arrow.names
            # Unused columns can be most of a file: CodeContests has millions of wrong solutions.
            columns = [column for column in names if field_name(column) in FIELDS]
            unread = [(column, None) for column in names if column not in columns]
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                # Unused columns count too: asked about a damaged column, pyarrow aborts the process.
                if group.total_byte_size > MAX_ROW_GROUP_BYTES:
                    limit = MAX_ROW_GROUP_BYTES // MIB
                    raise BadInput(f"{name} has a row group of over {limit} MiB. Write smaller row groups.")
            batches = file.iter_batches(batch_size=16, columns=columns, use_threads=False)
            for number, values in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Row.of(f"{name}, row {number}", [*values.items(), *unread])
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        problem = str(error).partition("\n")[0].rstrip(".")
        raise BadInput(f"{name} is not a whole Parquet file ({problem}). Copy it again.") from None
