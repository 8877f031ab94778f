import json
import subprocess
import sys
from pathlib import Path

from common.processes import python_command

REPORTER = """
import json, sys
import common.errors

def main():
    print(json.dumps([common.errors.__file__, sys.argv[1:], sys.flags.no_site, sys.path[-1]]))
"""


def test_a_child_finds_our_modules_without_site_packages_and_not_those_of_its_working_folder(tmp_path):
    (tmp_path / "common.py").write_text("raise SystemExit('the working folder was imported from')")
    (tmp_path / "path").mkdir()
    (tmp_path / "path/reporter.py").write_text(REPORTER)
    command = python_command("reporter", "one word", "-x", flags=["-S"])

    printed = subprocess.check_output(command, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "path")})

    root = Path(__file__).resolve().parents[2]
    assert json.loads(printed) == [str(root / "common/errors/__init__.py"), ["one word", "-x"], 1, str(root)]


def test_garbage_is_collected_again_after_big_imports_even_if_they_fail():
    program = """
import contextlib, gc, weakref
from common.processes.imports import big_imports

with contextlib.suppress(ImportError), big_imports():
    import wave, no_such_module

class Cycle: pass
cycle = Cycle()
cycle.itself, gone = cycle, weakref.ref(cycle)
del cycle
kept = [[] for _ in range(100_000)]
print(gone() is None, gc.get_freeze_count() > 0)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"True", b"True"]


def test_the_bus_does_not_load_aiohttp_and_leaves_it_to_those_who_need_it():
    script = """
import sys
import common.bus.connection
assert "aiohttp" not in sys.modules
import aiohttp
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
