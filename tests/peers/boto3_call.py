"""Makes one boto3 call: ENDPOINT SERVICE METHOD ARGUMENTS [KEY SECRET].

{"base64": ...} stands for bytes.
"""

import json
import sys
from base64 import b64decode, b64encode

import boto3

endpoint, service, method, arguments, *keys = sys.argv[1:]
key, secret = keys or ("test", "test")
client = boto3.client(
    service,
    endpoint_url=endpoint,
    region_name="us-east-1",
    aws_access_key_id=key,
    aws_secret_access_key=secret,
)


def plain(value):
    return {"base64": b64encode(value).decode()} if isinstance(value, bytes) else str(value)


decoded = json.loads(
    arguments, object_hook=lambda it: b64decode(it["base64"]) if "base64" in it else it
)
json.dump(getattr(client, method)(**decoded), sys.stdout, default=plain)
