import codecs
import gzip
import os

import pytest

from common.errors import BadInput
from common.text.decoding import read_text

TEXT = "name: José €\nsecond line\n"


def saved(tmp_path, data):
    path = tmp_path / "file.txt"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, ending, packed):
    data = TEXT.replace("\n", ending).encode(encoding)
    assert read_text(saved(tmp_path, gzip.compress(data) if packed else data)) == TEXT


def test_a_markdown_fence_goes_and_lines_keep_their_numbers(tmp_path):
    assert read_text(saved(tmp_path, b"```yaml\na: 1\n```\n")) == "\na: 1\n"


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ("é\nok\n".encode() + b"\xe9\n", "line 3: the text is damaged"),
        ("id\nшифп\n".encode("cp1251"), "line 2: .* unknown encoding"),
        (codecs.BOM_UTF16_LE + b"a\0b", "line 1: the text is damaged"),
        (gzip.compress(b"text" * 100, mtime=0)[:-9], "incomplete gzip"),
        (b"PK\x03\x04rest", "spreadsheet"),
        (b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        (b"some text\0 and more text after it", "not a text file"),
    ],
)
def test_what_would_be_garbled_is_refused(tmp_path, data, complaint):
    with pytest.raises(BadInput, match=complaint):
        read_text(saved(tmp_path, data))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_after_unpacking(tmp_path, pack):
    assert len(read_text(saved(tmp_path, pack(b"a" * 2**20)), limit=2**20)) == 2**20
    with pytest.raises(BadInput, match="more than 1 MiB"):
        read_text(saved(tmp_path, pack(b"a" * (2**20 + 1))), limit=2**20)


def test_a_pipe_is_read_like_a_file(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(b"piped"))
    os.close(writer)
    try:
        assert read_text(tmp_path / f"/dev/fd/{reader}") == "piped"
    finally:
        os.close(reader)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(BadInput, match=r"no file .*absent"):
        read_text(tmp_path / "absent")
    with pytest.raises(BadInput, match="is a folder"):
        read_text(tmp_path)
