"""Turns results into a Markdown report with its charts."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from .brokers import cpu_list
from .charts import Axis, bars, figure, lines
from .goals import BANDWIDTH, CLUSTER_GOALS, CPU, P50, P99, RATE, WORKLOADS, Metric, Row
from .measure import CORES_WORKLOAD, LOAD_WORKLOAD, Results
from .options import Options


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, ["---"] * len(headings), *rows])


def _cell(metric: Metric, row: Row | None) -> str:
    value = metric.read(row) if row else None
    if row is None or value is None:
        return "-"
    return f"{figure(value)}{metric.unit}{' †' * (row['generator']['bottleneck'] and metric is not CPU)}"


@dataclass
class Report:
    options: Options
    machine: dict[str, str]
    results: Results

    def write(self) -> Path:
        self.options.out.mkdir(parents=True, exist_ok=True)
        (self.options.out / "results.json").write_text(json.dumps({"machine": self.machine} | asdict(self.results)))
        sections = {
            "Failures": (f"- {failure}" for failure in self.results.failures),
            "Results": self.comparison(),
            "Throughput": self._throughput(),
            "Latency by percentile": self._percentiles(),
            "Latency against offered load": self._load(),
            "Cores": self._cores(),
            "Machine and method": self._method(),
        }
        # leveret calls itself RabbitMQ in the handshake.
        names = [side if side == "leveret" else product for side, product in self.results.products.items()]
        blocks = [f"# {' and '.join(names)}"]
        for heading, section in sections.items():
            if body := list(section):
                blocks += [f"## {heading}", *body]
        path = self.options.out / "report.md"
        path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
        return path

    def _compared(self) -> Iterator[tuple[str, Metric, float, list[Row | None]]]:
        """The name, the metric, the goal and each side's median, for every row that was measured."""
        for workload in WORKLOADS.values():
            for suffix, goal in workload.goals.items():
                name, metric = workload.name + suffix, workload.metric
                rows = [
                    self.results.median(metric, part="compare", workload=name, side=side)
                    for side in self.results.products
                ]
                if any(rows):
                    yield name, metric, CLUSTER_GOALS[name] if self.options.nodes > 1 else goal, rows

    def comparison(self) -> Iterator[str]:
        sides, table = list(self.results.products), []
        for name, metric, goal, rows in self._compared():
            values = [value for row in rows if row and (value := metric.read(row)) is not None]
            ratio = metric.advantage(*values) if len(values) == 2 else None
            verdict = (
                ("met" if ratio >= goal else "**short**") if ratio and self.results.is_rabbitmq(sides[-1]) else "-"
            )
            cells = [f"`{name}`", *(_cell(metric, row) for row in rows), figure(ratio) if ratio else "-", f"{goal:g}"]
            table.append([*cells, verdict, *(_cell(CPU, row) for row in rows)])
        if table:
            costs = [f"{side} CPU each" for side in sides]
            yield _table(["workload", *sides, "times better", "goal, × RabbitMQ", "verdict", *costs], table)

    def _chart(self, name: str, svg: str) -> str:
        (self.options.out / f"{name}.svg").write_text(svg, encoding="utf-8")
        return f"![{name}]({name}.svg)"

    def _throughput(self) -> Iterator[str]:
        series: dict[str, dict[str, float]] = {side: {} for side in self.results.products}
        for name, metric, _, rows in self._compared():
            for values, row in zip(series.values(), rows, strict=True):
                if row and row["per_second"] and metric in (RATE, BANDWIDTH):
                    values[name] = row["per_second"]
        if any(series.values()):
            yield self._chart("throughput", bars("Throughput", "messages or operations a second, log scale", series))

    def _percentiles(self) -> Iterator[str]:
        axis = Axis("percentile", [1, 10, 100, 1000, 10_000], lambda tick: f"{100 - 100 / tick:g}%")
        for name, metric, _, rows in self._compared():
            series = {
                side: [(x, y) for x, y in row["percentiles"] if x <= axis.ticks[-1] and y > 0] if row else []
                for side, row in zip(self.results.products, rows, strict=True)
            }
            if metric in (P50, P99) and any(series.values()):
                yield self._chart(f"percentiles-{name}", lines(f"{name}: latency by percentile", axis, "µs", series))

    def _load(self) -> Iterator[str]:
        rows = [row for row in self.results.select(part="load", violations=[]) if row["latency_us"]]
        if not rows:
            return
        series = {
            side: [(row["step"], row["latency_us"]["p99"]) for row in rows if row["side"] == side]
            for side in self.results.products
        }
        axis = Axis.decades("offered messages a second", (row["step"] for row in rows))
        yield f"`{LOAD_WORKLOAD}` at other rates, one run each, until the broker falls behind."
        yield self._chart("load", lines("p99 latency against offered load", axis, "µs", series))
        table = ([row["side"], f"{figure(row['step'])}/s", *(_cell(m, row) for m in (RATE, P50, P99))] for row in rows)
        yield _table(["broker", "offered", "delivered", "median", "tail"], table)

    def _cores(self) -> Iterator[str]:
        medians = (self.results.median(RATE, part="cores", step=cores) for cores in sorted(set(self.options.cores)))
        rows = [row for row in medians if row and row["per_second"]]
        if not rows:
            return
        axis = Axis("--cores", [row["step"] for row in rows])
        series = {"leveret": [(row["step"], row["per_second"]) for row in rows]}
        yield f"`{CORES_WORKLOAD}` on leveret. With more cores than CPUs, this shows their cost and not their gain."
        yield self._chart("cores", lines(f"{CORES_WORKLOAD} by --cores", axis, "messages a second", series))
        table = (
            [str(row["step"]), str(len(self.options.sweep_cpus(row["step"]))), _cell(RATE, row), _cell(CPU, row)]
            for row in rows
        )
        yield _table(["cores", "CPUs", "rate", "CPU a message"], table)

    def _method(self) -> Iterator[str]:
        options = self.options
        facts = self.machine | {
            "broker CPUs": cpu_list(options.broker_cpus)
            + " (the peer was not pinned by this run)" * bool(options.peer),
            "nodes": str(options.nodes),
            "generator CPUs": cpu_list(options.generator_cpus),
            "runs": f"the median of {options.runs}, {options.seconds:g} s each",
        }
        yield _table(["", ""], facts.items())
        if options.quick:
            shortened = (f"`{each.name} {' '.join(each.quick)}`" for each in WORKLOADS.values() if each.quick)
            yield f"This is a quick run: its figures are rough, and it uses {', '.join(shortened)}."
        synced = " and ".join(f"`{each.name}`" for each in WORKLOADS.values() if each.synced)
        yield f"RabbitMQ runs {synced} on quorum queues, since its classic queues confirm without a sync."
        yield "† The generator was at its limit, so the broker may do better than this."
