"""Checks request signatures, and issues and checks security tokens."""

import hashlib
import json
import re
import secrets
import time
from base64 import b64decode, b64encode, urlsafe_b64decode, urlsafe_b64encode
from email.utils import parsedate_to_datetime

from accounts import ALL_RIGHTS, TENANCY, Accounts, Caller, public_der, public_key
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from wire import Refusal, Reply, Request, Route

MAX_SKEW_SECONDS = 300
MONTH_SECONDS = 30 * 86_400
BODY_HEADERS = {"content-length", "content-type", "x-content-sha256"}


def unauthenticated(why: str) -> Refusal:
    return Refusal(401, "NotAuthenticated", why)


class Signature:
    def __init__(self, request: Request) -> None:
        header = request.headers.get("authorization", "")
        if not re.fullmatch(r'Signature \w+="[^"]*"(,\w+="[^"]*")*', header):
            raise unauthenticated("the request is not signed")
        self.request, self.parts = request, dict(re.findall(r'(\w+)="([^"]*)"', header))
        self.key_id: str = self.parts.get("keyId", "")

    def verify(self, key: RSAPublicKey, *, needs_host: bool = True) -> None:
        request, names = self.request, self.parts.get("headers", "").split(" ")
        if (self.parts.get("algorithm"), self.parts.get("version")) != ("rsa-sha256", "1"):
            raise unauthenticated("the algorithm or version is wrong")
        needed = {"date", "(request-target)"} | ({"host"} if needs_host else set())
        is_upload = request.method == "PUT" and re.match(r"/n/\w+/b/[^/]+/[ou]/", request.target)
        if request.method in ("POST", "PUT") and not is_upload:
            needed |= BODY_HEADERS
        values = request.headers | {
            "(request-target)": f"{request.method.lower()} {request.target}"
        }
        if missing := (needed - set(names)) | (set(names) - set(values)):
            raise unauthenticated(f"{min(missing)} must be sent and signed")

        digest = b64encode(hashlib.sha256(request.body).digest()).decode()
        if values.get("x-content-sha256", digest) != digest:
            raise unauthenticated("the body's hash is wrong")
        signed = "\n".join(f"{name}: {values[name]}" for name in names).encode()
        try:
            skew = parsedate_to_datetime(values["date"]).timestamp() - time.time()
            signature = b64decode(self.parts.get("signature", ""), validate=True)
            key.verify(signature, signed, PKCS1v15(), SHA256())
        except (InvalidSignature, ValueError) as error:
            raise unauthenticated("the signature is wrong") from error
        if abs(skew) > MAX_SKEW_SECONDS:
            raise unauthenticated("the date is outside the allowed clock skew")


class Identity:
    def __init__(self, accounts: Accounts) -> None:
        self.accounts, self.issuer = accounts, accounts.key("token_issuer")
        self.session_key = accounts.key("session_key").public_key()
        self.revoked: set[str] = set()
        accounts.write("session_token", self.token(self.session_key, MONTH_SECONDS).encode())

    def routes(self) -> list[Route]:
        return [Route("POST", "/testbed/tokens", None, self.renew_session)]

    def rights_of(self, request: Request) -> frozenset[str]:
        signature = Signature(request)
        if signature.key_id.startswith("ST$"):
            caller = Caller(self.key_in(signature.key_id.removeprefix("ST$")), ALL_RIGHTS)
        elif signature.key_id in self.accounts.callers:
            caller = self.accounts.callers[signature.key_id]
        else:
            raise unauthenticated("the key id is not known")
        signature.verify(caller.key)
        return caller.rights

    def token(self, key: RSAPublicKey, seconds: int) -> str:
        """A JWT that lets the holder of `key` sign requests."""
        now = int(time.time())
        claims = {"iat": now, "exp": now + seconds, "jti": secrets.token_hex(8)}
        claims |= {"tenant": TENANCY, "res_tenant": TENANCY, "key": to_part(public_der(key))}
        signed = ".".join(to_part(json.dumps(it).encode()) for it in ({"alg": "RS256"}, claims))
        return f"{signed}.{to_part(self.issuer.sign(signed.encode(), PKCS1v15(), SHA256()))}"

    def key_in(self, token: str) -> RSAPublicKey:
        signed, _, seal = token.rpartition(".")
        try:
            self.issuer.public_key().verify(from_part(seal), signed.encode(), PKCS1v15(), SHA256())
        except (InvalidSignature, ValueError) as error:
            raise unauthenticated("the token is not ours") from error
        claims = json.loads(from_part(signed.split(".")[1]))
        if claims["exp"] <= time.time() or token in self.revoked:
            raise unauthenticated("the token has expired")
        return public_key(from_part(claims["key"]))

    def renew_session(self, request: Request) -> Reply:
        """For tests: a token for session_key.pem that lasts `seconds`, in place of `revoke`."""
        asked = request.json("seconds", "revoke")
        self.revoked.add(asked.optional("revoke", str) or "")
        return Reply({"token": self.token(self.session_key, asked.required("seconds", int))})


def to_part(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def from_part(part: str) -> bytes:
    return urlsafe_b64decode(part + "==")
