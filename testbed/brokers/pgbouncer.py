"""Runs PgBouncer, in transaction mode, before the entry `postgresql`: PORT SERVER_PORT FOLDER DATA.

The database `postgres` leads to the schema `pooled`, which tests create.
"""

import os
import sys
from pathlib import Path


def main(port: str, server_port: str, folder: Path, data: Path) -> None:
    server = f"host=127.0.0.1 port={server_port} user=postgres"
    lines = (
        "[databases]",
        f"postgres = {server} connect_query='SET search_path = pooled'",
        "[pgbouncer]",
        "listen_addr = 127.0.0.1",
        f"listen_port = {port}",
        "unix_socket_dir =",
        "auth_type = any",
        "pool_mode = transaction",
        "default_pool_size = 4",
        # Each transaction gets another server connection than the one before.
        "server_round_robin = 1",
        "server_login_retry = 1",
        "max_client_conn = 500",
        "user = nobody" if os.geteuid() == 0 else "",
    )
    (data / "pgbouncer.ini").write_text("\n".join(lines))
    libraries = (path for path in folder.glob("**/lib/*-linux-*") if path.is_dir())
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    os.execv(folder / "usr/sbin/pgbouncer", ("pgbouncer", data / "pgbouncer.ini"))


main(sys.argv[1], sys.argv[2], *map(Path, sys.argv[3:]))
