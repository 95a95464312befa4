"""Finds or installs RabbitMQ, and runs a private node of it on loopback."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .brokers import Failure, Managed, is_listening

PACKAGE = "rabbitmq-server=4.2.5"


def find(prefix: Path | None) -> Path:
    """The `rabbitmq-server` under `prefix`, or else on PATH, or else from conda-forge."""
    if prefix is None and (found := shutil.which("rabbitmq-server")):
        return Path(found)
    prefix = prefix or _install()
    if found := shutil.which("rabbitmq-server", path=f"{prefix / 'bin'}:{prefix / 'sbin'}"):
        return Path(found).absolute()
    raise Failure(f"there is no rabbitmq-server in {prefix}/bin or {prefix}/sbin")


def _install() -> Path:
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "leveret" / PACKAGE.replace("=", "-")
    if not (prefix / "bin" / "rabbitmq-server").exists():
        if not shutil.which("micromamba"):
            raise Failure("no RabbitMQ: put rabbitmq-server or micromamba on PATH, or give --rabbitmq or --peer")
        print(f"installing {PACKAGE} in {prefix}", file=sys.stderr)
        command = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix), "--channel", "conda-forge"]
        subprocess.run([*command, PACKAGE], check=True, stdout=sys.stderr)
    return prefix


class RabbitMQ(Managed):
    """Takes three ports: AMQP, Erlang distribution and the port mapper."""

    # Its data is thrown away, and an orderly stop takes seconds.
    stop_signal = signal.SIGKILL

    def __init__(self, server: Path, port: int, cpus: Sequence[int], data: Path) -> None:
        super().__init__("RabbitMQ", port, cpus, data)
        self._server = server

    def launch(self, directory: Path) -> int:
        mapper_port, environment = self.port + 2, self.environment(directory, self.port)
        # Left to itself, Erlang would start a port mapper that outlives the run.
        self.spawn(["epmd"], mapper_port, directory / "epmd.log", lambda: is_listening(mapper_port), environment)
        return self.start_node(directory, self.port)

    def script(self, name: str) -> Path:
        """Packages link the name to a wrapper that switches user or directory; the real script lies beside that."""
        return self._server.resolve().with_name(name)

    def node_name(self, port: int) -> str:
        return f"perf{port}@localhost"

    def start_node(self, home: Path, port: int) -> int:
        directory, command = home / str(port), [self.script("rabbitmq-server")]
        directory.mkdir()
        config = f"listeners.tcp.only = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n"
        (directory / "node.conf").write_text(config)
        (directory / "enabled_plugins").write_text("[].\n")
        self.spawn(command, port, directory / "server.log", lambda: is_listening(port), self.environment(home, port))
        return int((directory / "pid").read_text())

    def environment(self, home: Path, port: int) -> dict[str, str]:
        directory = home / str(port)
        settings = {
            "NODENAME": self.node_name(port),
            "DIST_PORT": port + 1,
            "CONFIG_FILE": directory / "node.conf",
            # A system-wide installation has these two, which would win over the rest.
            "CONF_ENV_FILE": directory / "absent.conf",
            "ADVANCED_CONFIG_FILE": directory / "absent.config",
            "ENABLED_PLUGINS_FILE": directory / "enabled_plugins",
            "MNESIA_BASE": directory / "data",
            "LOG_BASE": directory / "logs",
            "PID_FILE": directory / "pid",
        }
        return {f"RABBITMQ_{name}": str(value) for name, value in settings.items()} | {
            "PATH": f"{self._server.parent}:{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self.port + 2),
            "ERL_CRASH_DUMP_SECONDS": "0",
        }
