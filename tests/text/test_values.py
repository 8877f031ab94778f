import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common.errors import BadInput
from common.text.json_values import json_values, read_json_lines
from common.text.yaml_values import yaml_documents


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('{"a": 1}\n\n{"a": 2}', [1, 3]),
        ('{\n "a": 1\n}\n{\n "a": 2\n}\n', [1, 4]),
        ('[\n{"a": 1},\n{"a": 2},\n]\n', [2, 3]),
        ('{"a": 1}\n\ufeff{"a": 2}\n', [1, 2]),
        ('// mine\n{"a": 1,}\n# more\n/* and\nmore */ {"a":\xa02}\n', [2, 5]),
    ],
)
def test_json_objects_come_with_their_lines(text, lines):
    assert list(json_values(text, "f")) == [(lines[0], {"a": 1}), (lines[1], {"a": 2})]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text('"\\/*#,}] \n\xa0\u2028a'), max_size=4))
def test_forgiving_comments_never_changes_a_string(strings):
    text = "// a comment\n" + "\n".join(json.dumps({"a": s}, ensure_ascii=False) for s in strings)
    assert list(json_values(text, "f")) == [(line, {"a": s}) for line, s in enumerate(strings, 2)]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"a": ', "not valid JSON"),
        ("{'a': 1}", "not valid JSON"),
        ('{"a": 1\n{"a": 2}', "before column 1 of line 3, it lacks a comma, a } or ]"),
        ('{"a": [1}', "before column 9, it lacks a comma, a } or ]"),
        ('{"a": "f("x")"}', r"before column 11, .* a \\ before a quote"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        pytest.param('{"a":' * 200_000, "nested too deeply", id="deep"),
        ('[{"a": 1}', "never closed"),
        ("42", "expected a JSON object"),
    ],
)
def test_a_bad_json_line_is_named(tmp_path, line, complaint):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"a": 1}\n' + line)
    with pytest.raises(BadInput, match=f"rows.jsonl, line 2: .*{complaint}"):
        list(read_json_lines(path))


def test_yaml_scalars_stay_as_written():
    [values] = yaml_documents("a: [007, no, 1.10, 2024-01-02, 1:30, 'null', null]", "f")
    assert values == {"a": ["007", "no", "1.10", "2024-01-02", "1:30", "null", None]}


def test_yaml_anchors_merge_and_own_keys_win():
    [values] = yaml_documents("- &first {a: 1, b: 2}\n- b: 3\n  <<: *first\n", "f")
    assert values[1] == {"a": "1", "b": "3"}
    assert values[1].lines == {"a": 1, "b": 2}


def test_no_break_spaces_count_as_spaces_only_in_the_structure():
    assert yaml_documents("a:\n\xa0\xa0b:\xa0x\xa0y\n", "f") == [{"a": {"b": "x\xa0y"}}]


BOMB = "k0: &k0 [x]\n" + "".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        pytest.param(BOMB, "aliases add more than", id="bomb"),
        pytest.param("[" * 33 + "a" + "]" * 33, "nested more than 32 deep", id="deep"),
        pytest.param("[" * 200_000, "nest", id="very deep"),
        ("a: &a [*a]", "line 1: \\*a names nothing"),
        ("a: 1\nb: 2\na: 3", "line 3: the key 'a' is already on line 1"),
        ("a: !!python/name:builtins.print", "tag .* is not allowed"),
        ("a:\n\tb: 1", "line 2: .*spaces, not tabs"),
        ("a: é\nb: \x1b", "line 2: .*control character"),
    ],
)
def test_bad_yaml_is_refused_with_its_cause(text, complaint):
    with pytest.raises(BadInput, match=complaint):
        yaml_documents(text, "f")
