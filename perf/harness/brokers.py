"""Starts, pins, pauses and stops brokers. Only process groups that were started here are ever signalled."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 20
SETTLE_S = 0.2
"""What a broker is given to run the timers that fell due while it was paused."""


class Failure(Exception):
    """Something that the user should read in one line."""


def cpu_list(cpus: Sequence[int]) -> str:
    return ",".join(map(str, cpus))


def pinned(cpus: Sequence[int], command: Sequence[str | Path]) -> list[str]:
    return ["taskset", "--cpu-list", cpu_list(cpus), *map(str, command)]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    """A broker that someone else runs. It is neither pinned nor paused."""

    def __init__(self, name: str, uri: str, pid: int | None = None) -> None:
        self.name, self.uri, self.pid = name, uri, pid

    @contextmanager
    def awake(self, fresh: bool = False) -> Iterator[None]:
        """Lets it run for one measurement; with `fresh`, as a process that has served nobody."""
        yield

    def stop(self) -> None:
        """Ends whatever was started for it."""


class Managed(Broker, ABC):
    """A broker that is started on first use, with a data directory of its own, and paused between uses."""

    stop_signal = signal.SIGTERM
    pauses = True

    def __init__(self, name: str, port: int, cpus: Sequence[int], data: Path) -> None:
        super().__init__(name, f"amqp://guest:guest@127.0.0.1:{port}/%2f")
        self.port, self.cpus, self._data = port, cpus, data
        self._cleanup = ExitStack()
        self._processes: list[subprocess.Popen[bytes]] = []

    @abstractmethod
    def launch(self, directory: Path) -> int:
        """Starts it, waits until it is ready, and gives the id of the process that does the work."""

    @contextmanager
    def awake(self, fresh: bool = False) -> Iterator[None]:
        if fresh or self.pid is None or any(process.poll() is not None for process in self._processes):
            self.stop()
            directory = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=self._data))
            self._cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
            self.pid = self.launch(directory)
        self._signal(signal.SIGCONT)
        # Pages that the last run left dirty would be written out at this one's expense.
        os.sync()
        time.sleep(SETTLE_S)
        try:
            yield
        finally:
            if self.pauses:
                self._signal(signal.SIGSTOP)

    def spawn(
        self,
        command: Sequence[str | Path],
        port: int,
        log: Path,
        ready: Callable[[], bool],
        environment: Mapping[str, str] | None = None,
    ) -> int:
        """Starts a process that will listen on `port`, in a group of its own, and waits until it is `ready`."""
        if is_listening(port):
            raise Failure(f"port {port} is taken; choose others with --port")
        with log.open("wb") as output:
            process = subprocess.Popen(
                pinned(self.cpus, command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        self._processes.append(process)
        deadline = time.monotonic() + START_TIMEOUT_S
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{self.name} did not start:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.05)
        return process.pid

    def stop(self) -> None:
        for number in (self.stop_signal, signal.SIGCONT):
            self._signal(number)
        for process in self._processes:
            try:
                process.wait(STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        self._processes.clear()
        self._cleanup.close()
        self.pid = None

    def _signal(self, number: signal.Signals) -> None:
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)


class Leveret(Managed):
    def __init__(self, binary: Path, cores: int, port: int, cpus: Sequence[int], data: Path) -> None:
        super().__init__("leveret", port, cpus, data)
        self._binary, self._cores = binary, cores

    def launch(self, directory: Path) -> int:
        return self.start_node(directory / "data", self.port, [], waits=True)

    def start_node(self, data: Path, port: int, flags: Sequence[str | Path], waits: bool) -> int:
        log = data.with_suffix(".log")
        command: list[str | Path] = [self._binary, "serve", "--data-dir", data, "--http", "off", "--metrics", "off"]
        command += ["--cores", str(self._cores), "--cpus", cpu_list(self.cpus), "--amqp", f"127.0.0.1:{port}", *flags]
        # The goals are for the default settings.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LEVERET_")}
        return self.spawn(command, port, log, lambda: not waits or b"listening on" in log.read_bytes(), environment)
