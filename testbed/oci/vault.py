"""Vault's secrets, and their bundles."""

from base64 import b64decode
from dataclasses import dataclass

from wire import Fields, Json, Refusal, Reply, Request, Route, hidden, invalid, ocid

MAX_BYTES = 25 * 1024


@dataclass
class Secret:
    description: Json
    content: str


def content_of(asked: Fields) -> str:
    given = Fields(asked.required("secretContent", dict), ["contentType", "content"])
    given.choice("contentType", "BASE64")
    content = given.required("content", str)
    try:
        is_small = len(b64decode(content, validate=True)) <= MAX_BYTES
    except ValueError as error:
        raise invalid("content is not base64") from error
    if not is_small:
        raise invalid("content is too large")
    return content


class Vault:
    def __init__(self) -> None:
        self.secrets: dict[str, Secret] = {}

    def routes(self) -> list[Route]:
        secrets, bundles = "/20180608/secrets", "/20190301/secretbundles"
        return [
            Route("POST", secrets, "manage secrets", self.create),
            Route("PUT", f"{secrets}/([^/]+)", "manage secrets", self.update),
            Route("GET", f"{secrets}/([^/]+)", "read secrets", self.describe),
            Route("GET", f"{bundles}/([^/]+)", "read secret-bundles", self.bundle),
            Route("POST", f"{bundles}/actions/getByName", "read secret-bundles", self.by_name),
        ]

    def find(self, secret_id: str) -> Secret:
        if secret_id not in self.secrets:
            raise hidden()
        return self.secrets[secret_id]

    def id_of(self, asked: Fields) -> str:
        wanted = {key: asked.required(key, str) for key in ("secretName", "vaultId")}.items()
        found = (key for key, it in self.secrets.items() if wanted <= it.description.items())
        return next(found, "")

    def create(self, request: Request) -> Reply:
        named = ("compartmentId", "vaultId", "keyId", "secretName")
        asked, secret_id = request.json(*named, "secretContent"), ocid("vaultsecret")
        if self.id_of(asked):
            raise Refusal(409, "Conflict", "A secret of that name is in the vault")
        description = {key: asked.required(key, str) for key in named}
        description |= {"id": secret_id, "lifecycleState": "ACTIVE"}
        self.secrets[secret_id] = Secret(description, content_of(asked))
        return Reply(description)

    def update(self, request: Request, secret_id: str) -> Reply:
        self.find(secret_id).content = content_of(request.json("secretContent"))
        return self.describe(request, secret_id)

    def describe(self, _: Request, secret_id: str) -> Reply:
        return Reply(self.find(secret_id).description)

    def bundle(self, _: Request, secret_id: str) -> Reply:
        content = {"contentType": "BASE64", "content": self.find(secret_id).content}
        return Reply({"secretId": secret_id, "stages": ["CURRENT"], "secretBundleContent": content})

    def by_name(self, request: Request) -> Reply:
        return self.bundle(request, self.id_of(request.query("secretName", "vaultId")))
