"""Runs Redis or Valkey, set to be durable: PROGRAM PORT DATA AUTHORITY. PORT + 1 has TLS.

The default user needs no password. The user `secure` has the password `p@ss word`.
"""

import os
import sys
from pathlib import Path

from certificates import certify


def main(program: str, port: int, data: Path, authority: Path) -> None:
    certificate, key = certify(data, authority)
    settings = data / "server.conf"
    settings.write_text(f"""
        bind 127.0.0.1
        port {port}
        tls-port {port + 1}
        tls-cert-file "{certificate}"
        tls-key-file "{key}"
        tls-ca-cert-file "{authority}"
        tls-auth-clients optional
        user secure on ">p@ss word" ~* &* +@all
        dir "{data}"
        save ""
        appendonly yes
        appendfsync always
    """)
    os.execvp(program, (program, settings))


main(sys.argv[1], int(sys.argv[2]), *map(Path, sys.argv[3:]))
