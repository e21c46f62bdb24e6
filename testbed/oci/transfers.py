"""Object Storage's multipart uploads and pre-authenticated requests."""

import hashlib
import json
import secrets
import time
import uuid
from base64 import b64encode
from dataclasses import dataclass, field
from datetime import datetime

from buckets import BUCKET, NAMESPACE, Buckets, Stored, described
from wire import Fields, Refusal, Reply, Request, Route, invalid

HEADERS = {
    "contentType": "content-type",
    "cacheControl": "cache-control",
    "contentDisposition": "content-disposition",
    "contentEncoding": "content-encoding",
    "contentLanguage": "content-language",
    "storageTier": "storage-tier",
}


@dataclass
class Upload:
    place: tuple[str, str]
    headers: dict[str, str]
    parts: dict[int, Stored] = field(default_factory=dict)


class Uploads:
    def __init__(self, buckets: Buckets) -> None:
        self.buckets = buckets
        self.open: dict[str, Upload] = {}

    def routes(self) -> list[Route]:
        return [
            Route("POST", f"{BUCKET}/u", "manage objects", self.begin),
            Route("GET", f"{BUCKET}/u", "read objects", self.listing),
            Route("PUT", f"{BUCKET}/u/(.+)", "manage objects", self.part),
            Route("POST", f"{BUCKET}/u/(.+)", "manage objects", self.commit),
            Route("DELETE", f"{BUCKET}/u/(.+)", "manage objects", self.abort),
        ]

    def find(self, asked: Fields, *place: str) -> str:
        upload_id = asked.required("uploadId", str)
        if upload_id not in self.open or self.open[upload_id].place != place:
            raise Refusal(404, "NoSuchUpload", "No such upload")
        return upload_id

    def begin(self, request: Request, bucket: str) -> Reply:
        self.buckets.named(bucket)
        asked, upload_id = request.json("object", "metadata", *HEADERS), str(uuid.uuid4())
        name, headers = asked.required("object", str), asked.optional("metadata", dict) or {}
        if not all(key.startswith("opc-meta-") for key in headers):
            raise invalid("metadata keys must start with opc-meta-")
        headers |= {to: value for key, to in HEADERS.items() if (value := asked.optional(key, str))}
        if key := request.headers.get("opc-sse-kms-key-id"):
            headers["opc-sse-kms-key-id"] = key
        self.open[upload_id] = Upload((bucket, name), described(headers))
        return Reply({"uploadId": upload_id, "bucket": bucket, "object": name})

    def listing(self, _: Request, bucket: str) -> Reply:
        found = [{"uploadId": key} for key, it in self.open.items() if it.place[0] == bucket]
        return Reply(json.dumps(found).encode(), headers={"content-type": "application/json"})

    def part(self, request: Request, *place: str) -> Reply:
        asked, part = request.query("uploadId", numbers=["uploadPartNum"]), Stored(request.body, {})
        self.open[self.find(asked, *place)].parts[asked.number("uploadPartNum", 1, 10_000)] = part
        digest = b64encode(hashlib.md5(request.body, usedforsecurity=False).digest()).decode()
        return Reply(headers={"etag": part.etag, "opc-content-md5": digest})

    def commit(self, request: Request, bucket: str, name: str) -> Reply:
        upload_id = self.find(request.query("uploadId"), bucket, name)
        upload, asked = self.open[upload_id], request.json("partsToCommit", "partsToExclude")
        parts = [Fields(it, ["partNum", "etag"]) for it in asked.required("partsToCommit", list)]
        named = {it.required("partNum", int): it.required("etag", str) for it in parts}
        if named != {number: it.etag for number, it in upload.parts.items()}:
            raise Refusal(400, "InvalidUploadPart", "Each part must be named with its ETag")
        content = b"".join(upload.parts[number].content for number in sorted(named))
        reply = self.buckets.named(bucket).commit(request, name, Stored(content, upload.headers))
        del self.open[upload_id]
        return reply

    def abort(self, request: Request, *place: str) -> Reply:
        del self.open[self.find(request.query("uploadId"), *place)]
        return Reply(status=204)


class Preauthenticated:
    def __init__(self, buckets: Buckets) -> None:
        self.buckets = buckets
        # The expiry by token, method, bucket and object.
        self.grants: dict[tuple[str, ...], float] = {}

    def routes(self) -> list[Route]:
        uses = [Route(it, f"/p/([^/]+){BUCKET}/o/(.+)", None, self.use) for it in ("GET", "PUT")]
        return [Route("POST", f"{BUCKET}/p/?", "manage buckets", self.grant), *uses]

    def grant(self, request: Request, bucket: str) -> Reply:
        self.buckets.named(bucket)
        asked = request.json("name", "objectName", "accessType", "timeExpires")
        asked.required("name", str)
        name, token = asked.required("objectName", str), secrets.token_urlsafe()
        is_read = asked.choice("accessType", "ObjectRead", "ObjectWrite") == "ObjectRead"
        expiry = datetime.fromisoformat(asked.required("timeExpires", str)).timestamp()
        self.grants[token, "GET" if is_read else "PUT", bucket, name] = expiry
        return Reply(asked.members | {"accessUri": f"/p/{token}/n/{NAMESPACE}/b/{bucket}/o/{name}"})

    def use(self, request: Request, token: str, bucket: str, name: str) -> Reply:
        if self.grants.get((token, request.method, bucket, name), 0) <= time.time():
            raise Refusal(401, "NotAuthenticated", "PAR does not exist")
        act = self.buckets.get if request.method == "GET" else self.buckets.put
        return act(request, bucket, name)
