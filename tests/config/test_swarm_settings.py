"""The swarm's flags, its paths, and keys that hold lists."""

import os
from pathlib import Path

import pytest

from common.config.layers import dump_config, load_config
from common.errors import BadInput

ONE, TWO = "/ip4/127.0.0.1/tcp/1", "/ip6/::1/tcp/2"
RSA_ID = "QmVxaYJQSSauMeMKe1SDqQry4ccXzYi8BzgjWZ3DTwphHM"
ED25519_ID = "12D3KooW" + "D3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"


@pytest.fixture(autouse=True)
def clean_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("WAGGLE_")]:
        monkeypatch.delenv(name)


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def store(config):
    return Path(write("run/config.yaml", dump_config(config))).parent


@pytest.mark.parametrize("flags", [{"swarm": True}, {"peers": [ONE]}, {"listen": [ONE]}])
def test_a_run_stays_in_its_swarm_until_it_is_told_to_leave(flags):
    run = store(first := load_config(**flags))
    assert first.swarm.enabled and load_config(run_dir=run) == first
    assert not load_config(run_dir=run, swarm=False).swarm.enabled


def test_a_run_from_before_the_swarm_resumes_alone():
    write("run/config.yaml", "steps: 7\nsolver:\n  group_size: 3\n")
    assert not load_config(run_dir=Path("run")).swarm.enabled


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [({"swarm": False, "peers": [ONE]}, "--peer .*--no-swarm"), ({"identity": ""}, "--identity is empty")],
)
def test_flags_that_make_no_sense_are_refused(flags, complaint):
    with pytest.raises(BadInput, match=complaint):
        load_config(**flags)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        (ONE, (ONE,)),
        (f"{ONE},{TWO}", (ONE, TWO)),
        (f"{ONE}, {TWO},", (ONE, TWO)),
        (f"{ONE} {TWO} {ONE}", (ONE, TWO)),
        (f"[{ONE}, '{TWO}']", (ONE, TWO)),
        ("[]", ()),
        ("null", ()),
    ],
)
def test_a_list_is_read_alike_from_a_flag_a_variable_and_a_file(monkeypatch, text, items):
    before = write("before.yaml", "swarm.peers: [/replaced]")
    assert load_config([before], overrides=[f"swarm.peers={text}"]).swarm.peers == items
    assert load_config([before, write("c.yaml", f"swarm:\n  peers: {text}")]).swarm.peers == items
    monkeypatch.setenv("WAGGLE_SWARM__PEERS", text)
    assert load_config([before]).swarm.peers == items


def test_a_list_may_come_from_a_variable_that_a_file_names(monkeypatch):
    monkeypatch.setenv("FRIENDS", f"{RSA_ID},{ED25519_ID}")
    config = load_config([write("c.yaml", "swarm.allow: ${oc.env:FRIENDS}")])
    assert config.swarm.allow == (RSA_ID, ED25519_ID)


def test_a_private_swarm_may_list_hundreds_of_peers():
    letters = "abcdefghijkmnopqrstu"
    ids = tuple(RSA_ID[:-2] + a + b for a in letters for b in letters)
    run = store(load_config(overrides=["swarm.allow=" + ",".join(ids)]))
    assert load_config(run_dir=run).swarm.allow == ids


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (f"\n  - {RSA_ID}\n  - alice", 'item 2 of swarm.allow is "alice", but it should be a peer id'),
        (RSA_ID[:-1], "item 1 of swarm.allow"),
        (RSA_ID[:-1] + "0", "item 1 of swarm.allow"),
        (f"{ONE}/p2p/{RSA_ID}", "item 1 of swarm.allow .*only the part after the last /p2p/"),
        ("[[a]]", "item 1 of swarm.allow .*one piece of text"),
        ("{a: b}", "swarm.allow should be a list"),
    ],
)
def test_a_bad_item_is_named_with_its_key_and_its_place(value, complaint):
    with pytest.raises(BadInput, match=rf"c\.yaml, line 2: {complaint}"):
        load_config([write("c.yaml", f"swarm:\n  allow: {value}")])


def test_an_identity_is_made_absolute_before_it_exists(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("project/c.yaml", "swarm.identity: keys/a.pem")
    assert load_config(["project/c.yaml"]).swarm.identity == str(tmp_path / "project/keys/a.pem")
    write("keys/a.pem")
    assert load_config(["project/c.yaml"]).swarm.identity == str(tmp_path / "keys/a.pem")
    assert load_config(identity="b.pem").swarm.identity == str(tmp_path / "b.pem")
    assert load_config(identity="~/b.pem").swarm.identity == str(tmp_path / "home/b.pem")


def test_the_runs_own_identity_is_never_stored_by_its_path():
    for identity in (None, "run/swarm.pem"):
        assert load_config(run_dir=Path("run"), swarm=True, identity=identity).swarm.identity is None


def test_sharing_covers_the_present_tasks_and_not_later_ones(tmp_path):
    mine, secret = write("my, tasks.jsonl"), write("secret.jsonl")
    run = store(load_config(tasks=mine, share_tasks=True))
    assert load_config(run_dir=run, share_tasks=True).swarm.shared_sources == (str(tmp_path / mine),)
    later = load_config(run_dir=run, tasks=secret)
    assert later.swarm.shared_sources == (str(tmp_path / mine),) != (later.proposer.tasks,)


@pytest.mark.parametrize("source", ["my, tasks.jsonl", "./my, tasks.jsonl", "owner/name"])
def test_a_shared_source_is_resolved_as_the_task_source_is(source):
    write("project/my, tasks.jsonl")
    write("project/c.yaml", f"proposer.tasks: {source}\nswarm.shared_sources: {source}")
    config = load_config(["project/c.yaml"])
    assert config.swarm.shared_sources == (config.proposer.tasks,)
    assert Path(config.proposer.tasks).is_absolute() == (source != "owner/name")
