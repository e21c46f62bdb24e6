"""Queue's data plane, which each queue serves at its own endpoint."""

import threading
import time
from collections import Counter
from dataclasses import replace

from backlog import Message
from queue_admin import Queue, QueueAdmin
from wire import Fields, Json, Refusal, Reply, Request, Route, hidden, invalid, timestamp

MAX_BATCH = 20
MAX_PUT_BYTES = 512 << 10
MAX_VISIBILITY = 43_200
LOOK_AGAIN_SECONDS = 0.05


class QueueMessages:
    def __init__(self, admin: QueueAdmin, lock: threading.Condition) -> None:
        self.admin, self.lock = admin, lock

    def routes(self) -> list[Route]:
        queue, pull = "/cell-([^/]+)/20210201/queues/([^/]+)", "use queue-pull"
        return [
            Route("POST", f"{queue}/messages", "use queue-push", self.put),
            Route("GET", f"{queue}/messages", pull, self.get),
            Route("POST", f"{queue}/messages/actions/(delete|update)Messages", pull, self.settle),
            Route("GET", f"{queue}/stats", "read queues", self.stats),
        ]

    def find(self, cell: str, queue_id: str) -> Queue:
        queue = self.admin.queues.get(queue_id)
        if not queue or queue.cell != cell or queue.state not in ("ACTIVE", "UPDATING"):
            raise hidden()
        return queue

    def put(self, request: Request, cell: str, queue_id: str) -> Reply:
        queue = self.find(cell, queue_id)
        if len(request.body) > MAX_PUT_BYTES:
            raise Refusal(413, "RequestEntityTooLarge", "the request is over 512 KB")
        messages = [message(entry) for entry in batch(request, "messages")]
        compartment = self.admin.work.compartments[queue.details["compartmentId"]]
        if queue.details["displayName"] in compartment.unpushable:
            raise hidden()
        most = compartment.message_kilobytes
        if any(message.size > most << 10 for message in messages):
            raise invalid(f"a message is over {most} KB")
        if (percent := queue.details["channelConsumptionLimit"]) < 100:
            check_channels(queue, messages, (compartment.queue_kilobytes << 10) * percent // 100)
        for backlog in queue.groups.values():
            for one in messages:
                backlog.put(replace(one))
        self.lock.notify_all()
        return Reply({"messages": [queue.backlog.put(message) for message in messages]})

    def get(self, request: Request, cell: str, queue_id: str) -> Reply:
        details = self.find(cell, queue_id).details
        lease, wait = "visibilityInSeconds", "timeoutInSeconds"
        asked = request.query("channelFilter", "consumerGroupId", numbers=("limit", lease, wait))
        limit, channel = (
            asked.number("limit", 1, MAX_BATCH, 1),
            asked.optional("channelFilter", str),
        )
        visibility = asked.number(lease, 0, MAX_VISIBILITY, details[lease])
        deadline = time.time() + asked.number(wait, 0, 30, details[wait])
        group = asked.optional("consumerGroupId", str)
        while True:
            queue = self.find(cell, queue_id)
            if not (backlog := queue.groups.get(group) if group else queue.backlog):
                raise hidden()
            taken = backlog.take(limit, visibility, channel)
            if taken or time.time() >= deadline or request.is_abandoned():
                return Reply({"messages": taken})
            self.lock.wait(LOOK_AGAIN_SECONDS)

    def settle(self, request: Request, cell: str, queue_id: str, action: str) -> Reply:
        queue, lease = self.find(cell, queue_id), "visibilityInSeconds"
        known = ["receipt", lease] if action == "update" else ["receipt"]
        entries = [Fields(entry, known) for entry in batch(request, "entries")]
        checked = [
            (
                entry.required("receipt", str),
                entry.number(lease, 0, MAX_VISIBILITY) if action == "update" else None,
            )
            for entry in entries
        ]
        results = [self.settle_one(queue, *entry) for entry in checked]
        codes = [result.get("errorCode") for result in results]
        failures = {"clientFailures": codes.count(400), "serverFailures": codes.count(500)}
        return Reply({"entries": results, **failures})

    def settle_one(self, queue: Queue, receipt: str, visibility: int | None) -> Json:
        compartment = self.admin.work.compartments[queue.details["compartmentId"]]
        if compartment.failing_entries:
            compartment.failing_entries -= 1
            return {"errorCode": 500, "errorMessage": "The testbed was told to fail."}
        if not (held := queue.backlog.held(receipt)):
            return {"errorCode": 400, "errorMessage": "The receipt is not valid."}
        if visibility is None:
            del queue.backlog.live[held.id]
            return {}
        held.visible_after = time.time() + visibility
        return {"id": held.id, "visibleAfter": timestamp(held.visible_after)}

    def stats(self, _: Request, cell: str, queue_id: str) -> Reply:
        return Reply(self.find(cell, queue_id).backlog.stats())


def check_channels(queue: Queue, added: list[Message], most_bytes: int) -> None:
    sizes = Counter[str | None]()
    for one in [*queue.backlog.live.values(), *added]:
        sizes[one.channel] += one.size
    if any(one.channel and sizes[one.channel] > most_bytes for one in added):
        raise Refusal(400, "LimitExceeded", "the channel has used up its share of the queue")


def batch(request: Request, name: str) -> list[object]:
    entries = request.json(name).required(name, list)
    if len(entries) > MAX_BATCH:
        raise invalid(f"{name} must have at most {MAX_BATCH} entries")
    return entries


def message(entry: object) -> Message:
    fields = Fields(entry, ["content", "metadata"])
    content, metadata = fields.required("content", str), fields.optional("metadata", dict)
    texts = [content]
    if metadata is not None:
        about = Fields(metadata, ["channelId", "customProperties"])
        about.required("channelId", str)
        properties = about.optional("customProperties", dict) or {}
        texts += [*properties, *properties.values()]
    if not all(isinstance(text, str) for text in texts):
        raise invalid("a property must be a string")
    return Message(content, metadata, sum(len(text.encode()) for text in texts))
