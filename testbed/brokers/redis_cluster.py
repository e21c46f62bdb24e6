"""Runs a Redis cluster of three primaries: PORT DATA.

They are at PORT + 1 to PORT + 3, and talk to each other on the next three. PORT opens once the
cluster works, and serves nothing. The password is `cluster-secret`.
"""

import socket
import subprocess
import sys
import time
from pathlib import Path

PASSWORD = "cluster-secret"
NODES = 3
SLOTS = 16384


def start(port: int, data: Path) -> subprocess.Popen[bytes]:
    folder = data / str(port)
    folder.mkdir(exist_ok=True)
    settings = folder / "server.conf"
    settings.write_text(f"""
        bind 127.0.0.1
        port {port}
        cluster-enabled yes
        cluster-port {port + NODES}
        requirepass {PASSWORD}
        dir "{folder}"
        save ""
        appendonly yes
    """)
    return subprocess.Popen(["redis-server", settings])


def ask(port: int, *command: object) -> str:
    client = ("redis-cli", "-p", str(port), "-a", PASSWORD, "--no-auth-warning")
    answer = subprocess.run([*client, *map(str, command)], capture_output=True, check=False)
    return answer.stdout.decode()


def wait_for(text: str, port: int) -> None:
    while text not in ask(port, "cluster", "info"):
        time.sleep(0.1)


def main(signal_port: int, data: Path) -> None:
    ports = [signal_port + 1 + index for index in range(NODES)]
    nodes = [start(port, data) for port in ports]
    for index, port in enumerate(ports):
        wait_for("cluster_state:", port)
        first, end = (SLOTS * share // NODES for share in (index, index + 1))
        ask(port, "cluster", "addslotsrange", first, end - 1)
        ask(port, "cluster", "set-config-epoch", index + 1)
        ask(port, "cluster", "meet", "127.0.0.1", ports[0], ports[0] + NODES)
    for port in ports:
        wait_for("cluster_state:ok", port)
    with socket.create_server(("127.0.0.1", signal_port), backlog=4096):
        for node in nodes:
            node.wait()


main(int(sys.argv[1]), Path(sys.argv[2]))
