import asyncio
import os
import shutil
import signal
from dataclasses import replace

import msgpack
import nats
import pytest

from common.bus.codec import BadMessage, decode, encode
from common.bus.connection import connect
from common.bus.lifetime import first_of
from common.bus.messages import (
    CodeTask,
    Fitness,
    FitnessQuery,
    Progress,
    Proposal,
    Sample,
    SolverPresence,
    ValidationQuery,
)
from common.bus.subjects import Subjects
from common.errors import BadInput, WaggleError
from tests.deploy.brokers import restart_with


def proposal(name="p", prompt="Add."):
    return Proposal(id=name, task=CodeTask(id="t", prompt=prompt, tests=("assert f()",)))


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario, 90))


async def take_one(inbox):
    while not (deliveries := await inbox.take(1)):
        pass
    await inbox.finish(deliveries[0])
    return deliveries[0].message


async def visit(url):
    async with connect(url, "r") as bus:
        return await bus.backlog(Proposal)


def with_account(broker, settings):
    """The URL by which to enter an account that has these settings."""
    restart_with(broker, f"accounts {{ ours {{ users: [{{user: u, password: p}}]\n{settings} }} }}")
    return f"nats://u:p@127.0.0.1:{broker.port}"


async def until_drained(bus):
    while await bus.backlog(Proposal):
        await asyncio.sleep(0.05)


def test_unknown_fields_are_ignored_and_an_unknown_version_is_refused_by_name():
    fields = proposal().model_dump()
    assert decode(msgpack.packb(fields | {"novel": 1}), Proposal) == proposal()
    with pytest.raises(BadMessage, match="message version 2"):
        decode(msgpack.packb(fields | {"version": 2}), Proposal)


@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"\xc1",
        b"\x91" * 100_000,
        b"\xdd\xff\xff\xff\xff",
        b"\x81\x90\x01",
        b"\x05",
        b"\x80",
        b"\xa1\xff",
    ],
    ids=lambda payload: payload[:5].hex(),
)
def test_garbage_is_a_bad_message(payload):
    with pytest.raises(BadMessage):
        decode(payload, Proposal)


def test_a_message_over_the_limit_is_refused_by_its_sender():
    with pytest.raises(BadMessage, match="at most 32 MiB"):
        encode(proposal(prompt="x" * 2**26))


def test_a_message_over_the_brokers_limit_travels_through_the_object_store(broker):
    large = proposal(prompt="é" * 2**21)

    async def scenario():
        async with connect(broker.url, "r") as bus:
            for _ in range(12):  # more in all than the store holds, so each must be deleted once it is read
                await bus.publish(large)
                assert await take_one(bus.inbox(Proposal, "c")) == large

            for _ in range(2):  # a store full of proposals holds up nothing else, and a purge empties it
                await bus.purge(Proposal)
                for _ in range(9):
                    await bus.publish(large)

            async def echo(query):
                return Fitness(fit=True, reason=query.task.prompt)

            answer = await first_of(
                bus.answer(FitnessQuery, echo), bus.ask(FitnessQuery(task=large.task), Fitness)
            )
            assert answer.reason == large.task.prompt

    run(scenario())


@pytest.mark.parametrize("loses_store", [False, True])
def test_work_goes_on_when_the_broker_comes_late_and_when_it_comes_back(broker, loses_store):
    async def scenario():
        broker.kill()
        asyncio.get_running_loop().call_later(0.7, broker.start)
        async with connect(broker.url, "r") as bus:
            inbox = bus.inbox(Proposal, "c")
            await bus.publish(proposal("before"))
            assert (await take_one(inbox)).id == "before"
            broker.kill()
            if loses_store:
                shutil.rmtree(broker.store)
            asyncio.get_running_loop().call_later(1, broker.start)
            await bus.publish(proposal("after"))
            while (await take_one(inbox)).id != "after":  # an acknowledgement may have died with the broker
                pass

    run(scenario())


def test_replicas_share_the_work_and_long_work_is_not_delivered_twice(broker):
    handled = []

    async def replica(name):
        async def handle(message):
            handled.append((name, message.id))
            await asyncio.sleep(8 if message.id == "0" else 0.01)  # longer than the broker waits in silence

        async with connect(broker.url, "r") as bus:
            await bus.work(Proposal, "workers", handle)

    async def scenario():
        async with connect(broker.url, "r") as bus:
            for index in range(6):
                await bus.publish(proposal(str(index)))
            await first_of(replica("a"), replica("b"), until_drained(bus))

    run(scenario())
    assert sorted(identity for _, identity in handled) == list("012345")
    assert {name for name, _ in handled} == {"a", "b"}


def test_garbage_and_a_message_that_keeps_failing_are_set_aside_with_their_reasons(broker):
    handled, given_up = [], []

    async def handle(message):
        handled.append(message.id)
        if message.id == "poison":
            raise ZeroDivisionError("no")

    async def give_up(message, reason):
        given_up.append((message.id, reason))

    async def scenario():
        client = await nats.connect(broker.url)
        rejected = await client.subscribe("waggle.r.rejected.local")
        async with connect(broker.url, "r") as bus:
            await client.jetstream().publish("waggle.r.proposals.local", b"\xc1")
            await client.jetstream().publish(
                "waggle.r.proposals.local", b"", headers={"Waggle-Object": "proposals/gone"}
            )
            await bus.publish(proposal("poison"))
            await bus.publish(proposal("good"))
            await first_of(bus.work(Proposal, "c", handle, give_up=give_up), until_drained(bus))
        reasons = [msgpack.unpackb((await rejected.next_msg()).data)["reason"] for _ in range(3)]
        await client.close()
        return reasons

    reasons = run(scenario())
    assert sorted(handled) == ["good", *["poison"] * 5]
    assert given_up == [("poison", "ZeroDivisionError: no")]
    for word, reason in zip(["msgpack", "object", "ZeroDivisionError"], reasons, strict=True):
        assert word in reason


def test_runs_on_one_broker_do_not_see_each_other_and_a_watcher_gets_only_its_kind(broker):
    async def scenario():
        async with connect(broker.url, "a") as one, connect(broker.url, "a-b") as other:
            await one.publish(proposal())
            assert (await one.backlog(Proposal), await other.backlog(Proposal)) == (1, 0)
            seen, unseen = asyncio.Queue(), []
            await one.watch(Sample, unseen.append)
            await other.watch(Progress, unseen.append)
            await one.watch(Progress, seen.put_nowait)
            await one.announce(Progress(phase="saving", step=4))
            assert (await seen.get()).step == 4
            await asyncio.sleep(0.1)
            assert unseen == []

    run(scenario())


def test_a_wrong_token_is_refused_at_once_and_never_repeated(broker, monkeypatch):
    broker.kill()
    broker.arguments += ["--auth", "sesame"]
    broker.start()

    with pytest.raises(BadInput, match="WAGGLE_NATS_TOKEN") as refusal:
        run(visit(f"nats://barley@127.0.0.1:{broker.port}"))
    assert "barley" not in str(refusal.value)
    assert run(visit(f"nats://sesame@127.0.0.1:{broker.port}")) == 0
    monkeypatch.setenv("WAGGLE_NATS_TOKEN", "sesame")
    assert run(visit(f"127.0.0.1:{broker.port}")) == 0


def test_a_broker_without_jetstream_and_a_malformed_address_are_explained(broker):
    broker.kill()
    broker.arguments = []
    broker.start()

    with pytest.raises(BadInput, match="no JetStream"):
        run(visit(broker.url))
    for url in ("http://127.0.0.1:1", "nats://", "nats://127.0.0.1:port"):
        with pytest.raises(BadInput, match="address of a broker"):
            run(visit(url))


@pytest.mark.parametrize(
    ("settings", "words"),
    [("", "no JetStream"), ("jetstream { max_streams: 9 }", "10 streams: maximum number of streams")],
)
def test_an_account_that_can_never_hold_the_run_is_explained(broker, settings, words):
    with pytest.raises(BadInput, match=words):
        run(visit(with_account(broker, settings)))


def test_an_account_with_just_enough_streams_lets_a_second_service_in(broker):
    url = with_account(broker, "jetstream { max_streams: 10 }")
    assert [run(visit(url)) for _ in range(2)] == [0, 0]


def test_weights_that_outgrow_the_account_are_explained(broker):
    async def scenario(url):
        client = await nats.connect(url)
        for stream in Subjects("r").all_streams(cluster=True):  # as an owner who has made them smaller
            await client.jetstream().add_stream(replace(stream, max_bytes=min(stream.max_bytes, 2**10)))
        await client.close()
        async with connect(url, "r", cluster=True) as bus:
            await bus.pieces().put("0-0", bytes(2**22))

    with pytest.raises(WaggleError, match="no room for the weights"):
        run(scenario(with_account(broker, "jetstream { max_file: 2MB }")))


def test_a_broker_that_is_too_old_is_refused_by_its_version():
    async def greet(reader, writer):
        writer.write(b'INFO {"version": "2.8.4", "headers": true}\r\n')
        async for line in reader:
            if line == b"PING\r\n":
                writer.write(b"PONG\r\n")
        writer.close()

    async def scenario():
        async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
            await visit(f"127.0.0.1:{server.sockets[0].getsockname()[1]}")

    with pytest.raises(BadInput, match=r"is NATS 2\.8, and Waggle needs 2\.9"):
        run(scenario())


def test_messages_that_came_too_late_for_one_take_do_not_overfill_the_next(broker):
    async def scenario():
        async with connect(broker.url, "r") as bus:
            inbox = bus.inbox(Proposal, "solver")
            for name in ("first", *"01234"):
                await bus.publish(proposal(name))
            await take_one(inbox)
            broker.process.send_signal(signal.SIGSTOP)
            os.waitpid(broker.process.pid, os.WUNTRACED)
            assert await inbox.take(8, 0.1) == []
            broker.process.send_signal(signal.SIGCONT)  # it now answers that request
            await asyncio.sleep(0.2)
            taken = []
            while len(taken) < 5:
                deliveries = await inbox.take(2, 0.2)
                assert len(deliveries) <= 2
                for delivery in deliveries:
                    await inbox.finish(delivery)
                    taken.append(delivery.message.id)
            return sorted(taken)

    assert run(scenario()) == list("01234")


def test_as_many_questions_are_answered_at_once_as_there_are_slots(broker):
    async def scenario():
        under_way, most, full = set(), [], asyncio.Event()

        async def respond(query):
            under_way.add(query.limit)
            most.append(len(under_way))
            if len(under_way) == 3:
                full.set()
            await full.wait()
            await asyncio.sleep(0.01)
            under_way.discard(query.limit)
            return SolverPresence(epoch=query.limit)

        async with connect(broker.url, "main") as bus:
            asking = (bus.ask(ValidationQuery(limit=limit), SolverPresence) for limit in range(1, 9))
            answers = await first_of(bus.answer(ValidationQuery, respond, slots=3), asyncio.gather(*asking))
        return [answer.epoch for answer in answers], max(most)

    assert asyncio.run(scenario()) == (list(range(1, 9)), 3)


def test_a_message_whose_acknowledgement_was_lost_is_not_taken_twice(broker):
    async def scenario():
        async with connect(broker.url, "r") as bus:
            inbox = bus.inbox(Proposal, "solver")
            await bus.publish(proposal())
            (delivery,) = await inbox.take(1, 60)
            await delivery.received.nak()  # the broker sends it again, and the client no longer acknowledges
            await inbox.finish(delivery)
            assert await inbox.take(1, 60) == []
            await until_drained(bus)
            await bus.publish(proposal())  # a deliberate repeat
            assert await take_one(inbox) == proposal()

    run(scenario())


def test_a_message_that_came_late_and_then_again_is_taken_once(broker, monkeypatch):
    monkeypatch.setattr("common.bus.inbox._ACK_SECONDS", 0.3)

    async def scenario():
        async with connect(broker.url, "r") as bus:
            inbox = bus.inbox(Proposal, "solver")
            assert await inbox.take(1, timeout=0.1) == []
            await bus.publish(proposal("late"))
            pull = inbox._subscription
            for delivered in (1, 2):  # as to fetches that gave up during an election
                await bus._link.client.publish(pull._nms, b'{"batch": 1}', reply=pull._deliver)
                while (await pull.consumer_info()).delivered.consumer_seq < delivered:
                    await asyncio.sleep(0.02)
            await bus.publish(proposal("next"))
            return [delivery.message.id for delivery in await inbox.take(8)]

    assert run(scenario()) == ["late", "next"]
