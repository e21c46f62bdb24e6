"""Makes a server's TLS certificate, and the authority that vouches for it."""

import os
import shutil
import subprocess
from pathlib import Path


def certify(data: Path, authority_copy: Path) -> tuple[Path, Path]:
    """The certificate for `localhost` and its key, which stay the same for one data folder."""
    certificate, key = data / "server.pem", data / "server.key"
    if not certificate.exists():
        issue(data, "ca", "/CN=CloudBridge testbed")
        signed = ("-CA", "ca.pem", "-CAkey", "ca.key")
        uses = ("basicConstraints=CA:FALSE", "subjectAltName=DNS:localhost")
        issue(data, "server", "/CN=localhost", *signed, *(f"-addext={use}" for use in uses))
        os.chmod(key, 0o600)
    shutil.copyfile(data / "ca.pem", authority_copy)
    return certificate, key


def issue(data: Path, name: str, subject: str, *options: str) -> None:
    new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
    files = ("-keyout", f"{name}.key", "-out", f"{name}.pem")
    command = ["openssl", "req", "-x509", "-subj", subject, *new_key, *files, *options]
    subprocess.run(command, cwd=data, check=True)
