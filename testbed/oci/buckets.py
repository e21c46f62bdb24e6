"""Object Storage's buckets and objects, with their versions and listings."""

import re
import time
import uuid
from dataclasses import dataclass, field
from email.utils import formatdate

from wire import Json, Refusal, Reply, Request, Route, invalid, timestamp

NAMESPACE = "testbed"
BUCKET = f"/n/{NAMESPACE}/b/([^/]+)"
PAGE_ITEMS = 1000
KEPT_HEADERS = (
    *("content-type", "cache-control", "content-disposition"),
    *("content-encoding", "content-language", "storage-tier", "opc-sse-kms-key-id"),
)


@dataclass
class Stored:
    content: bytes
    headers: dict[str, str]
    etag: str = field(default_factory=lambda: str(uuid.uuid4()))
    version: str = field(default_factory=lambda: str(uuid.uuid4()))
    modified: float = field(default_factory=time.time)


@dataclass
class Bucket:
    keeps_versions: bool
    latest: dict[str, Stored] = field(default_factory=dict)
    versions: dict[tuple[str, str], Stored] = field(default_factory=dict)

    def find(self, request: Request, name: str) -> Stored:
        version = request.query("versionId").optional("versionId", str)
        found = self.versions.get((name, version)) if version else self.latest.get(name)
        if found is None:
            raise Refusal(404, "ObjectNotFound", f"The object '{name}' was not found")
        return found

    def commit(self, request: Request, name: str, new: Stored) -> Reply:
        old = self.latest.get(name)
        if request.headers.get("if-none-match", "*") != "*":
            raise invalid("if-none-match can only be *")
        if old and "if-none-match" in request.headers:
            raise Refusal(412, "IfNoneMatchFailed", "The object exists")
        if "if-match" in request.headers and request.headers["if-match"] != (old and old.etag):
            raise Refusal(412, "IfMatchFailed", "The If-Match header is not the current ETag")
        if old and not self.keeps_versions:
            del self.versions[name, old.version]
        self.latest[name] = self.versions[name, new.version] = new
        return Reply(headers={"etag": new.etag, "version-id": new.version})


def described(headers: dict[str, str]) -> dict[str, str]:
    """Those of a write's headers that stay with the object."""
    kept = {"content-type": "application/octet-stream", "storage-tier": "Standard"} | {
        name: value
        for name, value in headers.items()
        if name in KEPT_HEADERS or name.startswith("opc-meta-")
    }
    if kept["storage-tier"] not in ("Standard", "InfrequentAccess", "Archive"):
        raise invalid("the storage tier is not known")
    return kept


class Buckets:
    def __init__(self) -> None:
        self.buckets: dict[str, Bucket] = {}

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/n/?", "read objectstorage-namespaces", self.namespace),
            Route("POST", f"/n/{NAMESPACE}/b/?", "manage buckets", self.create),
            Route("GET", f"{BUCKET}/o", "read objects", self.listing),
            Route("HEAD", f"{BUCKET}/o/(.+)", "read objects", self.get),
            Route("GET", f"{BUCKET}/o/(.+)", "read objects", self.get),
            Route("PUT", f"{BUCKET}/o/(.+)", "manage objects", self.put),
            Route("DELETE", f"{BUCKET}/o/(.+)", "manage objects", self.delete),
        ]

    def named(self, name: str) -> Bucket:
        if name not in self.buckets:
            problem = f"Either the bucket '{name}' does not exist or you are not authorized"
            raise Refusal(404, "BucketNotFound", problem)
        return self.buckets[name]

    def namespace(self, _: Request) -> Reply:
        return Reply(f'"{NAMESPACE}"'.encode(), headers={"content-type": "application/json"})

    def create(self, request: Request) -> Reply:
        asked = request.json("name", "compartmentId", "versioning")
        name, compartment = asked.required("name", str), asked.required("compartmentId", str)
        if name in self.buckets:
            raise Refusal(409, "BucketAlreadyExists", f"The bucket '{name}' exists")
        self.buckets[name] = Bucket(asked.choice("versioning", None, "Enabled") is not None)
        return Reply({"name": name, "namespace": NAMESPACE, "compartmentId": compartment})

    def put(self, request: Request, bucket: str, name: str) -> Reply:
        if "content-length" not in request.headers:
            raise Refusal(411, "MissingContentLength", "Content-Length is required")
        new = Stored(request.body, described(request.headers))
        return self.named(bucket).commit(request, name, new)

    def get(self, request: Request, bucket: str, name: str) -> Reply:
        found = self.named(bucket).find(request, name)
        headers = found.headers | {"etag": found.etag, "version-id": found.version}
        headers["last-modified"] = formatdate(found.modified, usegmt=True)
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if not span:
            return Reply(found.content, headers=headers)
        size, first = len(found.content), int(span[1])
        last = min(int(span[2] or size), size - 1)
        if first > last:
            raise Refusal(416, "InvalidRange", "The requested range is not satisfiable")
        headers["content-range"] = f"bytes {first}-{last}/{size}"
        return Reply(found.content[first : last + 1], 206, headers)

    def delete(self, request: Request, bucket: str, name: str) -> Reply:
        home = self.named(bucket)
        found = home.find(request, name)
        if home.latest.get(name) is found:
            del home.latest[name]
        if "versionId=" in request.target or not home.keeps_versions:
            del home.versions[name, found.version]
        return Reply(status=204)

    def listing(self, request: Request, bucket: str) -> Reply:
        asked = request.query("prefix", "delimiter", "start", "fields", numbers=["limit"])
        prefix, start = asked.optional("prefix", str) or "", asked.optional("start", str) or ""
        has_folders = asked.choice("delimiter", None, "/")
        limit = asked.number("limit", 1, PAGE_ITEMS, PAGE_ITEMS)
        fields = ["name", *(asked.optional("fields", str) or "name").split(",")]
        page: Json = {"objects": [], "prefixes": []}
        for name, it in sorted(self.named(bucket).latest.items()):
            if name < start or not name.startswith(prefix):
                continue
            folder = name[: name.find("/", len(prefix)) + 1] if has_folders else ""
            if folder in page["prefixes"]:
                continue
            if len(page["objects"]) + len(page["prefixes"]) == limit:
                return Reply(page | {"nextStartWith": name})
            known = {"name": name, "size": len(it.content), "etag": it.etag}
            known["timeModified"] = timestamp(it.modified)
            if unknown := set(fields) - set(known):
                raise invalid(f"{min(unknown)} is not a field")
            entry = folder or {key: known[key] for key in fields}
            page["prefixes" if folder else "objects"].append(entry)
        return Reply(page)
