"""Several nodes of either broker on loopback. Load goes to the first. A paused node would lose its elections, so a
cluster runs on, idle, while the other is measured."""

import secrets
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .brokers import Leveret
from .rabbitmq import RabbitMQ

PORTS_APART = 10


class LeveretCluster(Leveret):
    pauses = False

    def __init__(self, nodes: int, binary: Path, port: int, cpus: Sequence[int], data: Path) -> None:
        super().__init__(binary, len(cpus), port, cpus, data)
        self._ports = [port + PORTS_APART * node for node in range(nodes)]

    def launch(self, directory: Path) -> int:
        secret = directory / "secret"
        secret.write_text(secrets.token_hex())
        peers = [f"127.0.0.1:{port + PORTS_APART - 1}" for port in self._ports]
        flags: list[str | Path] = ["--peers", ",".join(peers), "--cluster-secret-file", secret]
        # None is ready before all have started.
        for port, peer in reversed(list(zip(self._ports, peers, strict=True))):
            pid = self.start_node(directory / str(port), port, [*flags, "--cluster", peer], waits=port == self.port)
        return pid


class RabbitMQCluster(RabbitMQ):
    pauses = False

    def __init__(self, nodes: int, server: Path, port: int, cpus: Sequence[int], data: Path) -> None:
        super().__init__(server, port, cpus, data)
        self._others = [port + PORTS_APART * node for node in range(1, nodes)]

    def launch(self, directory: Path) -> int:
        pid = super().launch(directory)
        for port in self._others:
            self.start_node(directory, port)
            join = [str(self.script("rabbitmqctl")), "join_cluster", self.node_name(self.port)]
            subprocess.run(join, env=self.environment(directory, port), check=True, capture_output=True)
        return pid
