"""The order of a run: build, start, compare, sweep, report, stop."""

import resource
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from . import machine, rabbitmq
from .brokers import Broker, Failure, Leveret
from .clusters import LeveretCluster, RabbitMQCluster
from .goals import WORKLOADS
from .measure import Bench, Results
from .options import Options, parse
from .report import Report

B = TypeVar("B", bound=Broker)


def _peer(options: Options) -> Broker:
    if options.peer:
        return Broker("peer", options.peer, options.peer_pid)
    place = rabbitmq.find(options.rabbitmq), options.port + 1, options.broker_cpus, options.data_dir
    return RabbitMQCluster(options.nodes, *place) if options.nodes > 1 else rabbitmq.RabbitMQ(*place)


def _measure(options: Options, binary: Path, results: Results, stack: ExitStack) -> None:
    def owned(broker: B) -> B:
        stack.callback(broker.stop)
        return broker

    def leveret(cores: int, cpus: list[int]) -> Leveret:
        if options.nodes > 1:
            return owned(LeveretCluster(options.nodes, binary, options.port, cpus, options.data_dir))
        return owned(Leveret(binary, cores, options.port, cpus, options.data_dir))

    bench = Bench(options, binary, results)
    brokers: list[Broker] = [] if options.only == "peer" else [leveret(len(options.broker_cpus), options.broker_cpus)]
    brokers += [] if options.only == "leveret" else [owned(_peer(options))]
    for broker in brokers:
        bench.identify(broker)
    for workload in WORKLOADS.values():
        if workload.name in options.selected:
            bench.compare(brokers, workload)
    for broker in brokers:
        if "load" in options.selected:
            bench.sweep_load(broker)
        broker.stop()
    if "cores" in options.selected and options.only != "peer":
        bench.sweep_cores({cores: leveret(cores, options.sweep_cpus(cores)) for cores in options.cores})


def _run(options: Options) -> int:
    options.data_dir.mkdir(parents=True, exist_ok=True)
    report = Report(options, machine.describe(options.data_dir), Results())
    binary = options.binary or machine.build()
    try:
        with ExitStack() as stack:
            _measure(options, binary, report.results, stack)
    finally:
        # What was measured before an interrupt is still worth having.
        if report.results.rows or report.results.failures:
            print(*report.comparison(), report.write(), sep="\n\n")
    return 1 if report.results.failures else 0


def main() -> int:
    options = parse()
    # Unwinding stops the brokers, which would otherwise stay paused for ever.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    try:
        return _run(options)
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        print(f"perf/run: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
