"""The command line of perf/run."""

import argparse
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .goals import CLUSTER_GOALS, WORKLOADS
from .machine import ROOT

SWEEPS = ("load", "cores")


@dataclass(frozen=True)
class Options:
    selected: list[str]
    quick: bool
    nodes: int
    runs: int
    seconds: float
    only: str | None
    peer: str | None
    peer_pid: int | None
    rabbitmq: Path | None
    binary: Path | None
    broker_cpus: list[int]
    generator_cpus: list[int]
    cores: list[int]
    port: int
    data_dir: Path
    out: Path

    def sweep_cpus(self, cores: int) -> list[int]:
        """A CPU for each core, as far as they go without the generator's."""
        spare = sorted(os.sched_getaffinity(0) - {*self.broker_cpus, *self.generator_cpus})
        return [*self.broker_cpus, *spare][:cores]


def _numbers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="perf/run", description="Measure leveret beside a peer and write a report.")
    add = parser.add_argument
    add("selected", nargs="*", metavar="NAME", help=f"what to run (default: all): {', '.join([*WORKLOADS, *SWEEPS])}")
    add("--quick", action="store_true", help="one short run of each, with smaller backlogs")
    add("--runs", type=int, metavar="N", help="runs to take the median of (default: 3)")
    add("--seconds", type=float, metavar="S", help="length of a run (default: 4)")
    add("--nodes", type=int, default=1, metavar="N", help="compare clusters of N nodes, on quorum queues")
    add("--only", choices=["leveret", "peer"], help="measure one side")
    peer = parser.add_mutually_exclusive_group().add_argument
    peer("--peer", metavar="URI", help="a running broker, in place of starting RabbitMQ")
    peer("--rabbitmq", type=Path, metavar="PREFIX", help="where RabbitMQ is installed")
    add("--peer-pid", type=int, metavar="PID", help="the process of --peer, for its CPU time and memory")
    add("--binary", type=lambda text: Path(text).absolute(), metavar="PATH", help="use this leveret; build none")
    add("--broker-cpus", type=_numbers, metavar="LIST", help="where the brokers run (default: the first CPU)")
    add("--generator-cpus", type=_numbers, metavar="LIST", help="where the load comes from (default: the second CPU)")
    add("--cores", type=_numbers, default=[1, 2, 4], metavar="LIST", help="steps of the sweep (default: 1,2,4)")
    add("--port", type=int, default=5700, help="the first of four ports on loopback (default: 5700)")
    add(
        "--data-dir",
        type=Path,
        default=ROOT / "target" / "perf",
        metavar="DIR",
        help="on a disk (default: target/perf)",
    )
    add("--out", type=Path, metavar="DIR", help="for the report (default: perf/results/DATE-TIME)")
    return parser


def parse() -> Options:
    parser = _parser()
    args, cpus = parser.parse_intermixed_args(), sorted(os.sched_getaffinity(0))
    defaults: dict[str, Any] = {
        "runs": 1 if args.quick else 3,
        "seconds": 0.7 if args.quick else 4,
        "broker_cpus": cpus[:1],
        "generator_cpus": cpus[1:2] or cpus,
        "out": ROOT / "perf" / "results" / time.strftime("%Y%m%d-%H%M%S"),
    }
    everything = [*CLUSTER_GOALS] if args.nodes > 1 else [*WORKLOADS, *SWEEPS]
    args.selected, args.data_dir = args.selected or everything, args.data_dir.absolute()
    options = Options(**vars(args) | {name: value for name, value in defaults.items() if vars(args)[name] is None})
    if unknown := set(options.selected) - set(everything):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if min(options.nodes, options.runs, options.seconds, *options.cores) <= 0:
        parser.error("--nodes, --runs, --seconds and --cores must be above 0")
    if not {*options.broker_cpus, *options.generator_cpus} <= set(cpus):
        parser.error(f"the CPUs to choose from are {cpus}")
    if options.peer_pid and not options.peer:
        parser.error("--peer-pid goes with --peer")
    return options
