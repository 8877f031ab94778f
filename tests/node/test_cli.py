import json
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from common.runs.folder import RunFolder
from services.node import cli


def python(program, *arguments):
    return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)


def waggle(*arguments):
    return python("from services.node.cli import main; main()", *arguments)


def failing(body, name="status", verb=""):
    """Run a command with `body` in its place."""
    return python(
        "import errno; from common.errors import *; from common.logs import configure\n"
        "from services.node import cli\n"
        f"def fail():\n    token = 'sec' + 'ret'\n    {body}\n"
        f"cli.COMMANDS['{name}'] = cli.Entry('__main__:fail', '', '{verb}'); cli.main()",
        *f"{name} {verb}".split(),
    )


@pytest.mark.parametrize(
    "words",
    ["", "up", "eval", "play", "export", "grade", "solver run", "tasks show", "bridge run", "identity show"],
)
def test_help_imports_nothing_heavy(words):
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    done = python(program + "from services.node.cli import main; main()", *words.split(), "--help")
    assert done.returncode == 0
    assert f"Usage: waggle {words}" in re.sub(r"\x1b\[[\d;]*m", "", done.stdout)
    assert not {"torch", "transformers", "pyarrow", "numpy", "hivemind", "cryptography"} & set(
        done.stderr.split()
    )


def test_version_and_wrong_usage():
    assert re.fullmatch(r"waggle \d+\.\d+\.\d+\n", waggle("--version").stdout)
    typo = waggle("statsu")
    assert (typo.returncode, "'status'" in typo.stderr) == (2, True)
    assert waggle("status", "--no-such-flag").returncode == 2


@pytest.mark.parametrize(
    ("body", "status", "sentence"),
    [
        ("raise WaggleError('It \\x1b[2Jbroke.')", 1, r"It \x1b[2Jbroke."),
        ("configure('status'); raise BadInput('Line 3 is wrong.')", 2, "Line 3 is wrong."),
        (
            "raise OSError(errno.ENOSPC, 'No space left', 'a/b')",
            1,
            "No space left: a/b. Free some disk space",
        ),
        ("raise OSError(errno.EACCES, 'Permission denied', 'c')", 1, "Permission denied: c. Change its"),
        ("open('no/such/file')", 2, "No such file or directory: no/such/file."),
    ],
)
def test_an_error_is_one_sentence_and_a_status(body, status, sentence):
    done = failing(body)
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.startswith(f"Error: {sentence}") and done.stderr.count("\n") == 1


def test_a_services_error_goes_to_its_log():
    entry = json.loads(
        failing("configure('solver'); raise BadInput('No such model.')", "solver", "run").stderr
    )
    assert (entry["service"], entry["level"], entry["event"]) == ("solver", "error", "No such model.")


def test_a_bug_gets_a_traceback_without_local_variables():
    done = failing("1 / 0")
    assert done.returncode == 1
    assert "Traceback" in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize("stored", [None, b"", b"[1]", b'{"version": 1}'])
def test_status_of_a_folder_without_a_usable_record_is_stopped(tmp_path, stored):
    RunFolder.create(tmp_path).metrics_path.write_text('{"step": 1}\n{"step": 2}\n{"ste')
    if stored is not None:
        (tmp_path / "node").mkdir()
        (tmp_path / "node/status.json").write_bytes(stored)
    report = json.loads(waggle("status", "--run-dir", tmp_path, "--json").stdout)
    assert report["step"] == 2
    assert {service["state"] for service in report["services"].values()} == {"stopped"}


def test_status_of_no_run_is_bad_input(tmp_path):
    done = waggle("status", "--run-dir", tmp_path / "nothing", "--json")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize(
    ("splits", "asked", "offered"),
    [
        (["train"], "test", "--split train"),
        (["train", "validation"], "test", "--split validation or --split train"),
        (["test"], "validation", "--split test"),
    ],
)
def test_eval_of_an_empty_split_offers_only_those_that_have_tasks(tmp_path, splits, asked, offered):
    rows = [{"id": each, "prompt": each, "tests": ["assert f()"], "split": each} for each in splits]
    (tasks := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    done = waggle("eval", "--model", tmp_path, "--tasks", tasks, "--split", asked)
    assert done.returncode == 2
    assert f"has no {asked} tasks. Score those that it has with {offered}, or give" in done.stderr


def test_help_groups_commands_by_purpose_and_a_nodes_flags_by_subject():
    def panels(*words):
        text = re.sub(r"\x1b\[[\d;]*m", "", CliRunner().invoke(cli.app, [*words, "--help"]).stdout)
        found = re.findall(r"╭─ (.*?) ─(.*?)╰", text, re.DOTALL)
        return {title: re.findall(r"^│ (\S+)", rows, re.MULTILINE) for title, rows in found}

    assert panels()["Train"] == ["up", "init", "doctor", "sweep"]
    assert "Commands" not in panels()
    assert panels("up")["Chain and market"] == ["--chain", "--no-chain", "--market"]
