"""Work taken from a stream. Every replica that uses the same consumer name shares it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic

import msgpack
import nats.js.errors
import structlog
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.client import JetStreamContext

from common.bus import parcels
from common.bus.codec import BadMessage, M
from common.bus.lifetime import first_of
from common.bus.link import OUTAGES, Link
from common.bus.messages import Rewards
from common.errors import WaggleError

log = structlog.get_logger()

MAX_ATTEMPTS = 5
_BATCH = 64
_REMEMBERED = 4096  # finished messages
_ACK_SECONDS = 6  # how soon a dead worker's message goes to another; live ones send heartbeats


@dataclass(frozen=True)
class Delivery(Generic[M]):
    message: M
    received: Msg


class Inbox(Generic[M]):
    def __init__(self, link: Link, kind: type[M], consumer: str, foreign: bool = False) -> None:
        self._link, self._kind, self._consumer = link, kind, consumer
        self._stream = link.subjects.stream_of(kind, foreign)
        self._subscription: JetStreamContext.PullSubscription | None = None
        self._suspect = True  # the consumer may not exist
        self._finished: dict[tuple[str, int], None] = {}

    async def take(self, count: int, timeout: float = 1) -> list[Delivery[M]]:
        """Up to `count` messages, or none if `timeout` passes first. Unreadable ones are set aside."""
        fetched = await self._link.persist(lambda: self._fetch(count, timeout))
        return [delivery for received in fetched if (delivery := await self._read(received))]

    async def finish(self, delivery: Delivery[M]) -> None:
        """Acknowledge. If that is lost, as in an election, the message comes again, and we skip it."""
        if mark := _mark(delivery.received):
            self._finished[mark] = None
            if len(self._finished) > _REMEMBERED:
                del self._finished[next(iter(self._finished))]
        with contextlib.suppress(*OUTAGES):
            await delivery.received.ack()
        if self._kind is not Rewards:  # rewards have other readers
            await parcels.release(self._link, delivery.received)

    async def work(
        self,
        handle: Callable[[M], Awaitable[None]],
        slots: int = 1,
        give_up: Callable[[M, str], Awaitable[None]] | None = None,
    ) -> None:
        """Handle messages for ever, `slots` at a time. One that keeps failing goes to `give_up`."""
        fetching = asyncio.Lock()

        async def slot() -> None:
            while True:
                async with fetching:  # only a free slot fetches, so waiting work stays open to replicas
                    deliveries = await self.take(1, timeout=2)
                for delivery in deliveries:
                    await first_of(self._attempt(delivery, handle, give_up), _heartbeat(delivery.received))

        await first_of(*(slot() for _ in range(slots)))

    async def drain(self, note: Callable[[M], None]) -> None:
        """Note messages for ever, in order and many to a round trip: for a sole reader that never waits."""

        async def handle(message: M) -> None:
            note(message)

        while True:
            for received in await self._link.persist(lambda: self._fetch(_BATCH, 2)):
                if delivery := await self._read(received):
                    await self._attempt(delivery, handle, None)

    async def _read(self, received: Msg) -> Delivery[M] | None:
        if _mark(received) in self._finished:
            with contextlib.suppress(*OUTAGES):
                await received.ack()
            return None
        try:
            return Delivery(await parcels.unpack(self._link, received, self._kind), received)
        except BadMessage as error:
            await self._set_aside(received, str(error))
            return None

    async def _attempt(
        self,
        delivery: Delivery[M],
        handle: Callable[[M], Awaitable[None]],
        give_up: Callable[[M, str], Awaitable[None]] | None,
    ) -> None:
        attempt = delivery.received.metadata.num_delivered
        reason = f"Each of {MAX_ATTEMPTS} workers stopped while handling it."
        if attempt <= MAX_ATTEMPTS:
            try:
                await handle(delivery.message)
            except asyncio.CancelledError:
                with contextlib.suppress(*OUTAGES):  # we are leaving, so a replica need not wait for it
                    await delivery.received.nak()
                raise
            except Exception as error:
                if isinstance(error, WaggleError) and not isinstance(error, BadMessage):
                    raise  # the service's trouble, not the message's
                reason = f"{type(error).__name__}: {error}"
                log.debug(f"Attempt {attempt} at a {self._kind.__name__} failed.", exc_info=True)
                if attempt < MAX_ATTEMPTS:
                    with contextlib.suppress(*OUTAGES):
                        await delivery.received.nak(delay=0.1 * attempt)
                    return
            else:
                await self.finish(delivery)
                return
        if give_up:
            await give_up(delivery.message, reason)
        await self._set_aside(delivery.received, reason)

    async def _fetch(self, count: int, timeout: float) -> list[Msg]:
        jetstream = self._link.jetstream
        if self._suspect:
            await self._declare()
        if self._subscription is None:
            self._subscription = await jetstream.pull_subscribe_bind(self._consumer, self._stream)
        # Asking a consumer that is gone looks just like asking one that has nothing.
        self._suspect = True
        try:
            received = await self._subscription.fetch(count, timeout)
        except asyncio.TimeoutError:
            return []
        self._suspect = not received
        # The client also hands over whatever came too late for an earlier fetch, as in an election. That may
        # have been sent again since, and may be more than we asked for.
        received = list({(each.metadata.sequence.stream, _mark(each)): each for each in received}.values())
        for surplus in received[count:]:
            with contextlib.suppress(*OUTAGES):
                await surplus.nak()
        return received[:count]

    async def _declare(self) -> None:
        jetstream = self._link.jetstream
        if self._link.is_replicated:  # making one that exists would go through the cluster's log
            with contextlib.suppress(nats.js.errors.NotFoundError):
                await jetstream.consumer_info(self._stream, self._consumer)
                return
        config = ConsumerConfig(
            durable_name=self._consumer, ack_policy=AckPolicy.EXPLICIT, ack_wait=_ACK_SECONDS
        )
        await jetstream.add_consumer(self._stream, config)  # it has as many replicas as its stream

    async def _set_aside(self, received: Msg, reason: str) -> None:
        log.warning(f"A message on {received.subject} was set aside. {reason:.500}")
        record = {"subject": received.subject, "reason": reason[:2000], "payload": received.data[: 2**16]}
        with contextlib.suppress(*OUTAGES):
            payload = msgpack.packb(record, unicode_errors="replace")
            await self._link.jetstream.publish(self._link.subjects.rejected, payload)
            await received.ack()  # NATS 2.9 keeps a terminated message in a work queue
        await parcels.release(self._link, received)


def _mark(received: Msg) -> tuple[str, int] | None:
    """Its number alone would not do, since a broker that lost its store counts anew."""
    name = (received.headers or {}).get("Nats-Msg-Id")
    return (name[:64], received.metadata.sequence.stream) if name else None


async def _heartbeat(received: Msg) -> None:
    while True:
        await asyncio.sleep(_ACK_SECONDS / 4)
        with contextlib.suppress(*OUTAGES):
            await received.in_progress()
