"""The workloads that are compared, what is read from each, and by how much leveret should beat RabbitMQ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]
"""One line of `leveret perf --json`."""


@dataclass(frozen=True)
class Metric:
    unit: str
    read: Callable[[Row], float | None]
    higher_is_better: bool

    def advantage(self, ours: float, theirs: float) -> float | None:
        """How many times better `ours` is."""
        above, below = (ours, theirs) if self.higher_is_better else (theirs, ours)
        return above / below if above and below else None


RATE = Metric("/s", lambda row: row["per_second"], True)
BANDWIDTH = Metric(" MB/s", lambda row: row["megabytes_per_second"], True)
P50 = Metric(" µs p50", lambda row: (row["latency_us"] or {}).get("p50"), False)
P99 = Metric(" µs p99", lambda row: (row["latency_us"] or {}).get("p99"), False)
MEMORY = Metric(" B each", lambda row: (row["broker"] or {}).get("bytes_per_connection"), False)
CPU = Metric(" µs", lambda row: (row["broker"] or {}).get("cpu_us_each"), False)


@dataclass(frozen=True)
class Workload:
    name: str
    metric: Metric
    goals: dict[str, float]
    """Times RabbitMQ, by the suffix of each row that the workload prints."""
    synced: bool = False
    """Confirms must follow a sync, which in RabbitMQ takes a quorum queue."""
    quick: tuple[str, ...] = ()
    """Flags that shorten it for --quick."""


WORKLOADS = {
    workload.name: workload
    for workload in [
        # First, while the brokers are new: memory that an earlier run freed would hide what connections take.
        Workload("idle-conns", MEMORY, {"": 20}, quick=("--connections=1000",)),
        Workload("transient-16", RATE, {"": 64}),
        Workload("ack-1k", RATE, {"": 46}),
        Workload("durable-1k", RATE, {"": 24}, synced=True),
        Workload("durable-sync", RATE, {"": 6.3}, synced=True),
        Workload("fanout-10", RATE, {"": 56}),
        Workload("topic-10k", RATE, {"": 100}),
        Workload("queues-1000", RATE, {"": 38}),
        Workload("large-1m", BANDWIDTH, {"": 2}),
        Workload("churn", RATE, {"": 9.7}),
        Workload("backlog", RATE, {"-fill": 42, "-drain": 83}, quick=("--messages=100000",)),
        Workload("latency-20k", P99, {"": 10}),
        Workload("rpc", P50, {"": 4.2}),
        Workload("get", RATE, {"": 4.1}, quick=("--messages=40000",)),
    ]
}

CLUSTER_GOALS = {"durable-1k": 10, "durable-sync": 3}
"""Three nodes, times three nodes of RabbitMQ."""
