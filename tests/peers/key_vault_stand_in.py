"""Holds the stand-in to Microsoft's SDK: URL AUTHORITY."""

import sys
import time
import uuid

from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError
from azure.keyvault.secrets import SecretClient

url, authority = sys.argv[1:]


class Credential:
    def __init__(self, token):
        self.token = token

    def get_token(self, scope, **_):
        return AccessToken(self.token.format(scope), int(time.time()) + 3600)


def client(token):
    trust = {"connection_verify": authority, "verify_challenge_resource": False}
    return SecretClient(url, Credential(token), **trust)


def refusal(call, *arguments):
    try:
        call(*arguments)
    except HttpResponseError as error:
        return error.status_code, error.error.code
    raise AssertionError(f"{arguments} was not refused")


officer, user, name = client("officer@{}"), client("user@{}"), f"Secret-{uuid.uuid4()}"
assert refusal(user.get_secret, name) == (404, "SecretNotFound")
first = officer.set_secret(name, "é\n")
officer.set_secret(name, "second")
assert (user.get_secret(name.upper()).value, first.name) == ("second", name)
assert user.get_secret(name, first.properties.version).value == "é\n"
officer.set_secret(name, "third", enabled=False)
assert refusal(user.get_secret, name) == (403, "Forbidden")

assert refusal(user.set_secret, name, "x") == (403, "Forbidden")
assert refusal(officer.set_secret, "a_b", "x") == (400, "BadParameter")
assert refusal(officer.set_secret, name, "x" * 30_000) == (400, "BadParameter")
assert refusal(client("user@https://storage.azure.com/.default").get_secret, name)[0] == 401
print("passed")
