"""Signs a URL for ten minutes: KEY_FILE ENDPOINT METHOD PATH GENERATION TIME."""

import sys

from google.cloud.storage._signing import generate_signed_url_v4
from google.cloud.storage.blob import _quote
from google.oauth2.service_account import Credentials

key_file, endpoint, method, path, generation, time = sys.argv[1:]
# What `Blob.generate_signed_url` calls. Only here can the time be given.
url = generate_signed_url_v4(
    Credentials.from_service_account_file(key_file),
    _quote(path, safe=b"/~"),
    600,
    api_access_endpoint=endpoint,
    method=method,
    generation=generation or None,
    _request_timestamp=time,
)
print(url)
