"""Runs `leveret perf` against the brokers in turn, and keeps every row that it prints."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .brokers import Broker, Failure, Leveret, pinned
from .goals import MEMORY, Metric, Row, Workload
from .machine import stolen_seconds
from .options import Options

RATES = (5_000, 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000)
QUICK_RATES = (5_000, 20_000, 100_000, 500_000)
LOAD_WORKLOAD = "latency-20k"
CORES_WORKLOAD = "queues-1000"
STOLEN_SHARE_MAX = 0.005
"""A paced run whose CPUs were taken away for longer would show that pause as its p99."""
ATTEMPTS = 4
REST_S = 4


@dataclass
class Results:
    products: dict[str, str] = field(default_factory=dict)
    """What each broker calls itself."""
    rows: list[Row] = field(default_factory=list)
    """Each also has its `side`, its `part` of the report, its `step` in a sweep and its `percentiles`."""
    failures: list[str] = field(default_factory=list)

    def select(self, **wanted: object) -> list[Row]:
        return [row for row in self.rows if all(row[key] == value for key, value in wanted.items())]

    def median(self, metric: Metric, **wanted: object) -> Row | None:
        """The middle run among those that passed their checks; of two, the worse."""
        rows = [row for row in self.select(violations=[], **wanted) if metric.read(row) is not None]
        rows.sort(key=lambda row: metric.read(row) or 0, reverse=metric.higher_is_better)
        return rows[len(rows) // 2] if rows else None

    def is_rabbitmq(self, side: str) -> bool:
        return side != "leveret" and self.products.get(side, "").startswith("RabbitMQ")


def _percentiles(hgrm: Path) -> list[tuple[float, float]]:
    """Pairs of 1 / (1 - percentile) and microseconds."""
    lines = hgrm.read_text().splitlines()[2:] if hgrm.exists() else []
    return [(float(words[3]), float(words[0]) * 1000) for words in map(str.split, lines) if len(words) == 4]


def _run(command: list[str], environment: dict[str, str]) -> tuple[str, str]:
    """The output of the generator, and why it failed if it did."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=environment, stdout=pipe, stderr=pipe, text=True, start_new_session=True
    ) as child:
        try:
            output, errors = child.communicate()
        except BaseException:
            # It cleans up on this signal, for which its broker must still be awake.
            child.terminate()
            child.communicate()
            raise
    error = errors.strip().removeprefix("leveret: ") or f"exit status {child.returncode}"
    return output, error if child.returncode else ""


@dataclass
class Bench:
    options: Options
    binary: Path
    results: Results

    def identify(self, broker: Broker) -> None:
        """Fails early if `broker` cannot be reached."""
        with broker.awake():
            rows, error = self._generate(broker, ["--messages=1"])
        if error:
            raise Failure(error)
        self.results.products[broker.name] = rows[0]["product"]

    def compare(self, brokers: Sequence[Broker], workload: Workload) -> None:
        """Alternates between the brokers, so that a drift in the machine falls on both."""
        for run in range(self.options.runs):
            for broker in brokers:
                flags = [*workload.quick] if self.options.quick else []
                if workload.synced and (self.options.nodes > 1 or self.results.is_rabbitmq(broker.name)):
                    flags.append("--queue-type=quorum")
                with broker.awake(fresh=workload.metric is MEMORY and run > 0):
                    self._record(broker, "compare", 0, [workload.name, *flags])

    def sweep_load(self, broker: Broker) -> None:
        """Raises the offered rate until `broker` falls behind it."""
        for rate in QUICK_RATES if self.options.quick else RATES:
            with broker.awake():
                rows = self._record(broker, "load", rate, [LOAD_WORKLOAD, f"--rate={rate}"])
            if not rows or rows[0]["per_second"] < 0.9 * rate:
                break

    def sweep_cores(self, brokers: dict[int, Leveret]) -> None:
        for cores, broker in brokers.items():
            for _ in range(self.options.runs):
                with broker.awake():
                    self._record(broker, "cores", cores, [CORES_WORKLOAD])
            broker.stop()

    def _record(self, broker: Broker, part: str, step: int, arguments: list[str]) -> list[Row]:
        print(f"{broker.name}: {' '.join(arguments)}{f' on {step} cores' * (part == 'cores')}", file=sys.stderr)
        is_paced = arguments[0] == LOAD_WORKLOAD and not self.options.quick
        rows, error = (self._generate_undisturbed if is_paced else self._generate)(broker, arguments)
        if error:
            print(error, file=sys.stderr)
            self.results.failures.append(f"{broker.name}: {error}")
        self.results.rows += [row | {"side": broker.name, "part": part, "step": step} for row in rows]
        return rows

    def _generate_undisturbed(self, broker: Broker, arguments: list[str]) -> tuple[list[Row], str]:
        """Repeats a run that the hypervisor interrupted, whatever it measured. The last attempt counts regardless."""
        for _ in range(ATTEMPTS - 1):
            before = stolen_seconds()
            rows, error = self._generate(broker, arguments)
            stolen = stolen_seconds() - before
            if error or stolen <= STOLEN_SHARE_MAX * self.options.seconds:
                return rows, error
            print(f"the hypervisor took {stolen:.2f} s of the CPUs; running it again", file=sys.stderr)
            time.sleep(REST_S)
        return self._generate(broker, arguments)

    def _generate(self, broker: Broker, arguments: list[str]) -> tuple[list[Row], str]:
        cpus, seconds = self.options.generator_cpus, self.options.seconds
        flags = [
            "--json",
            f"--duration={seconds}",
            f"--warmup={min(0.5, seconds / 3)}",
            "--timeout=30",
            f"--threads={len(cpus)}",
        ]
        flags += [f"--pid={broker.pid}"] if broker.pid and self.options.nodes == 1 else []
        with tempfile.TemporaryDirectory() as histograms:
            command = pinned(cpus, [self.binary, "perf", *arguments, *flags, "--hgrm", histograms])
            # The environment keeps a password out of the list of processes.
            output, error = _run(command, os.environ | {"LEVERET_URI": broker.uri})
            rows = [json.loads(line) for line in output.splitlines()]
            rows = [row | {"percentiles": _percentiles(Path(histograms, f"{row['workload']}.hgrm"))} for row in rows]
        return rows, error
