"""The users, their keys and policies, and the config file that names them."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import rsa
from wire import REGION

TENANCY = "ocid1.tenancy.oc1..testbed"
PASS_PHRASE = 'open #sesame; 100% "=:'

ALL_RIGHTS = frozenset(
    {"manage queues", "read queues", "use queue-push", "use queue-pull"}
    | {"manage nosql-tables", "read nosql-tables", "read nosql-rows", "manage nosql-rows"}
    | {"read objectstorage-namespaces", "manage buckets", "read objects", "manage objects"}
    | {"manage secrets", "read secrets", "read secret-bundles"}
)
POLICIES = {
    "admin": ALL_RIGHTS,
    "producer": frozenset({"use queue-push"}),
    "consumer": frozenset({"use queue-pull"}),
    "worker": frozenset(
        {"use queue-push", "use queue-pull", "read nosql-rows", "manage nosql-rows"}
        | {"read secret-bundles"}
    ),
}


@dataclass(frozen=True)
class Caller:
    key: rsa.RSAPublicKey
    rights: frozenset[str]


class Accounts:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        key = self.key("api_key")
        digest = hashlib.md5(public_der(key.public_key()), usedforsecurity=False).digest()
        fingerprint = digest.hex(":")
        self.callers = {
            f"{TENANCY}/ocid1.user.oc1..{user}/{fingerprint}": Caller(key.public_key(), rights)
            for user, rights in POLICIES.items()
        }

        self.key("unknown_key")
        locked = formats.BestAvailableEncryption(PASS_PHRASE.encode())
        pem, pkcs1 = formats.Encoding.PEM, formats.PrivateFormat.TraditionalOpenSSL
        for name, content in {
            "console_key": private_pem(key) + b"OCI_API_KEY",
            "pkcs1_key": key.private_bytes(pem, pkcs1, formats.NoEncryption()),
            "encrypted_key": key.private_bytes(pem, formats.PrivateFormat.PKCS8, locked),
            "legacy_key": key.private_bytes(pem, pkcs1, locked),
        }.items():
            self.write(f"{name}.pem", content)
        self.write("config", self.config(fingerprint).encode())

    def key(self, name: str) -> rsa.RSAPrivateKey:
        """Made once, since several servers may share the folder."""
        path = self.folder / f"{name}.pem"
        if not path.exists():
            draft = self.draft(private_pem(rsa.generate_private_key(65537, 2048)))
            try:
                os.link(draft, path)
            except FileExistsError:
                pass
            finally:
                draft.unlink()
        key = formats.load_pem_private_key(path.read_bytes(), None)
        assert isinstance(key, rsa.RSAPrivateKey)
        return key

    def write(self, name: str, content: bytes) -> None:
        self.draft(content).replace(self.folder / name)

    def draft(self, content: bytes) -> Path:
        path = self.folder / f"draft-{os.getpid()}"
        path.touch(0o600)
        path.write_bytes(content)
        return path

    def config(self, fingerprint: str) -> str:
        return f"""\
[DEFAULT]
user=ocid1.user.oc1..admin
fingerprint={fingerprint}
tenancy={TENANCY}
region={REGION}
key_file={self.folder}/api_key.pem

[PRODUCER]
user=ocid1.user.oc1..producer

[CONSUMER]
user=ocid1.user.oc1..consumer

[WORKER]
user=ocid1.user.oc1..worker

[CONSOLE]
key_file={self.folder}/console_key.pem

[PKCS1]
key_file={self.folder}/pkcs1_key.pem

[ENCRYPTED]
key_file={self.folder}/encrypted_key.pem
pass_phrase={PASS_PHRASE}

[LEGACY]
key_file={self.folder}/legacy_key.pem
pass_phrase={PASS_PHRASE}

[SESSION]
key_file={self.folder}/session_key.pem
security_token_file={self.folder}/session_token

[WRONG_KEY]
key_file={self.folder}/unknown_key.pem
"""


def private_pem(key: rsa.RSAPrivateKey) -> bytes:
    pkcs8 = formats.PrivateFormat.PKCS8
    return key.private_bytes(formats.Encoding.PEM, pkcs8, formats.NoEncryption())


def public_der(key: rsa.RSAPublicKey) -> bytes:
    return key.public_bytes(formats.Encoding.DER, formats.PublicFormat.SubjectPublicKeyInfo)


def public_key(der: bytes) -> rsa.RSAPublicKey:
    key = formats.load_der_public_key(der)
    if not isinstance(key, rsa.RSAPublicKey):
        raise ValueError("not an RSA key")
    return key
