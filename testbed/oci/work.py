"""Work requests, by which resources change after a while, and what tests set per compartment."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wire import Json, Reply, Request, Route, hidden, ocid


@dataclass
class Compartment:
    # OCI counts queues per tenancy and region. Here each compartment has its own allowance.
    queue_limit: int = 10
    message_kilobytes: int = 256
    # What one queue holds, of which a channel may take its `channelConsumptionLimit` in percent.
    queue_kilobytes: int = 2 << 20
    work_millis: int = 100
    work_fails: bool = False
    # A queue is not listed until it has been created.
    listing_lags: bool = False
    # This many of the next entries in a batch fail on the server's side.
    failing_entries: int = 0
    # The display names of queues that a policy's condition leaves out of `queue-push`.
    unpushable: Sequence[str] = ()


@dataclass
class WorkRequest:
    resource: Json
    due: float
    succeeds: bool
    finish: Callable[[bool], None]


class Work:
    def __init__(self) -> None:
        self.compartments: defaultdict[str, Compartment] = defaultdict(Compartment)
        self.requests: dict[str, WorkRequest] = {}
        self.pending: list[WorkRequest] = []

    def routes(self) -> list[Route]:
        routes = [Route("POST", "/testbed/compartments/([^/]+)", None, self.adjust)]
        for version, right in ("20210201", "read queues"), ("20190828", "read nosql-tables"):
            routes += [
                Route("GET", f"/{version}/workRequests/([^/]+)", right, self.show),
                Route("GET", f"/{version}/workRequests/([^/]+)/errors", right, self.errors),
            ]
        return routes

    def start(self, of: Json, action: str, finish: Callable[[bool], None]) -> Reply:
        """`finish` is told whether the work on the resource `of` has succeeded."""
        compartment, name = self.compartments[of["compartmentId"]], ocid("workrequest")
        kind = of["id"].split(".")[1]
        resource = {"entityType": kind, "actionType": action, "identifier": of["id"]}
        due = time.time() + compartment.work_millis / 1000
        self.requests[name] = WorkRequest(resource, due, not compartment.work_fails, finish)
        self.pending.append(self.requests[name])
        return Reply(status=202, headers={"opc-work-request-id": name})

    def advance(self) -> None:
        for work in [work for work in self.pending if work.due <= time.time()]:
            self.pending.remove(work)
            work.finish(work.succeeds)

    def status(self, name: str) -> str:
        if name not in self.requests:
            raise hidden()
        if self.requests[name] in self.pending:
            return "IN_PROGRESS"
        return "SUCCEEDED" if self.requests[name].succeeds else "FAILED"

    def show(self, _: Request, name: str) -> Reply:
        status = self.status(name)
        return Reply({"id": name, "status": status, "resources": [self.requests[name].resource]})

    def errors(self, _: Request, name: str) -> Reply:
        error = {"code": "InternalError", "message": "The testbed was told to fail."}
        return Reply({"items": [error] if self.status(name) == "FAILED" else []})

    def adjust(self, request: Request, name: str) -> Reply:
        vars(self.compartments[name]).update(request.json(*vars(Compartment())).members)
        return Reply({})
