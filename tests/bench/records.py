"""The workloads of records, all with acks=all, on one cluster for each number of replicas."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench import floor, observe
from bench.floor import Floor
from bench.plan import SETTINGS, Plan
from bench.report import GB, MB, Sample
from bench.streams import KEYED, LARGE, SINGLE, TLS_LISTENER, Figures, Shape, Stream
from harness import admin
from harness.admin import Topic
from harness.certificates import Authority
from harness.cluster import Access, Cluster, Settings, Topology, running
from harness.products import Product
from harness.wait import until

RETENTION: Settings = {
    "log.retention.check.interval.ms": 250,
    # Kafka would start retention after half a minute.
    "log.initial.task.delay.ms": 0,
}
HALF_PEAK = "at half of Kafka's peak"
# Warming up ends once compilers take less than this share of the servers' CPU time.
WARM_COMPILER_SHARE = 0.05
# The load beside a backlog that is drained: 50 MB/s, in batches of 50 KiB.
BESIDE, BESIDE_RATE = Shape(producers=1, value=1024, batch=50), 1000


@dataclass(frozen=True)
class Workload:
    shape: Shape
    partitions: int = 6
    settings: Settings = field(default_factory=dict)
    tls: bool = False
    groups: int = 0
    # Whether retention deletes all but a little, the backlog is read cold, and latency is measured.
    trimmed: bool = False
    cold: bool = False
    timed: bool = False


WORKLOADS = {
    "large": Workload(LARGE, timed=True),
    "keyed": Workload(KEYED, partitions=100, timed=True),
    "single": Workload(SINGLE, timed=True),
    "lz4": Workload(replace(LARGE, codec="lz4")),
    "zstd": Workload(replace(LARGE, codec="zstd")),
    "tls": Workload(LARGE, tls=True),
    "flush": Workload(Shape(producers=16, value=1024, batch=16), settings={"flush.messages": 1}),
    "tailing": Workload(replace(LARGE, batch=64), groups=3),
    "cold": Workload(LARGE, cold=True),
    "retention": Workload(LARGE, trimmed=True),
}

Round = Callable[[], list[Sample]]


def scenario_of(name: str, replicas: int) -> str:
    return f"{name}, {replicas} replica{'s' * (replicas > 1)}"


def retained(size: int) -> Settings:
    """Has a partition keep about so many bytes."""
    return {"segment.bytes": max(1 << 20, size // 2), "retention.bytes": size}


def run(product: Product, plan: Plan) -> Iterator[Sample]:
    for replicas in plan.replicas:
        with _cluster(product, replicas) as (cluster, authority):
            kernel = floor.measure(cluster.folder, plan.stored_bytes // 4)
            yield Sample("the kernel's floor", "CPU s/GB stored", kernel.storing)
            yield Sample("the kernel's floor", "CPU s/GB served", kernel.serving)
            fresh = floor.measure(cluster.folder, plan.stored_bytes).storing
            yield Sample("the kernel's floor", "CPU s/GB stored, for as much as a round", fresh)
            if observe.compiler_cpu_seconds(cluster):
                # The JVM compiles what is called often, which large requests take long to do.
                _Trial(cluster, plan, kernel, authority, "single").warm_up(3 * plan.warm_up_seconds)
            for name in plan.record_workloads or WORKLOADS:
                trial = _Trial(cluster, plan, kernel, authority, name)
                print(f"  {trial.scenario}", file=sys.stderr)
                yield from trial.hold() if plan.hold_seconds else trial.measure()


@contextmanager
def _cluster(product: Product, nodes: int) -> Iterator[tuple[Cluster, Path]]:
    """Clients may use TLS. Replication does not."""
    with tempfile.TemporaryDirectory() as folder:
        authority = Authority(Path(folder))
        keys: Settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(authority.issue("/CN=broker").store),
        }
        access = Access({"PLAINTEXT": "PLAINTEXT", TLS_LISTENER: "SSL"})
        settings = {**SETTINGS, **RETENTION, **keys}
        with running(product, Topology.combined(nodes), settings, access) as cluster:
            yield cluster, authority.certificate


class _Trial:
    """One workload on one cluster."""

    def __init__(
        self, cluster: Cluster, plan: Plan, kernel: Floor, authority: Path, name: str
    ) -> None:
        self.cluster, self.plan, self.kernel = cluster, plan, kernel
        self.workload = WORKLOADS[name]
        self.authority = authority if self.workload.tls else None
        self.replicas = len(cluster.brokers)
        self.scenario = scenario_of(name, self.replicas)

    def measure(self) -> Iterator[Sample]:
        if self.workload.cold:
            with self._stream() as (topic, backlog):
                backlog.do("write", seconds=600, bytes=self.plan.stored_bytes // 3)
                yield from self._warmed(lambda: self._cold_round(topic, backlog))
            return
        samples = self._warmed(self._round)
        yield from samples
        if self.workload.timed and self.plan.latency:
            own_peak = statistics.median(it.value for it in samples if it.measure == "requests/s")
            pace, rate = self._pace(own_peak)
            yield from self._warmed(lambda: self._paced_round(f"{self.scenario}, {pace}", rate))

    def _pace(self, own_peak: float) -> tuple[str, float]:
        if self.plan.rate:
            return "at a given rate", self.plan.rate
        if self.cluster.product.name == "kafka":
            return HALF_PEAK, own_peak / 2
        if peak := self.plan.kafka_peaks.get(self.scenario):
            return HALF_PEAK, peak / 2
        return "at half its own peak", own_peak / 2

    def hold(self) -> list[Sample]:
        """One long write, for a profiler to look at. Retention keeps it from filling the disk."""
        workload, rate = self.workload, self.plan.rate
        with self._stream(retained(128 << 20)) as (_, stream):
            pids = ",".join(str(node.process.child.pid) for node in self.cluster.brokers)
            print(f"  for {self.plan.hold_seconds:g} s: perf record -g -p {pids}", file=sys.stderr)
            tails = workload.groups or int(bool(rate))
            fields = {"rate": rate, "tails": tails, "grouped": bool(workload.groups)}
            written = stream.do("write", seconds=self.plan.hold_seconds, **fields)
        return self._writing(written) + (_latencies(self.scenario, written) if rate else [])

    def warm_up(self, seconds: float, one_round: Round | None = None) -> None:
        """As many rounds as the JVM needs, and at least one."""
        give_up, one_round = time.monotonic() + seconds, one_round or self._round
        while self._watch(one_round)[0] > WARM_COMPILER_SHARE and time.monotonic() < give_up:
            pass

    def _warmed(self, one_round: Round) -> list[Sample]:
        self.warm_up(self.plan.warm_up_seconds, one_round)
        kept = []
        for _ in range(self.plan.rounds):
            share, samples = self._watch(one_round)
            kept += samples
            if self.cluster.product.name == "kafka":
                kept.append(Sample(samples[0].scenario, "% of server CPU compiling", 100 * share))
        return kept

    def _watch(self, one_round: Round) -> tuple[float, list[Sample]]:
        """Also the share of the servers' CPU time that went to compiling."""
        compiling, total = observe.compiler_cpu_seconds(self.cluster), self.cluster.cpu_seconds()
        samples = one_round()
        compiling = observe.compiler_cpu_seconds(self.cluster) - compiling
        return (compiling / (self.cluster.cpu_seconds() - total) if compiling > 0 else 0), samples

    @contextmanager
    def _stream(
        self, retention: Settings | None = None, shape: Shape | None = None
    ) -> Iterator[tuple[Topic, Stream]]:
        """Producers on a new topic. Afterwards it has left the disks and the page cache."""
        workload = self.workload
        # Without a delay, Kafka closes a deleted segment under a reader, and then its connection.
        delay = {"file.delete.delay.ms": 500 if retention else 0}
        settings = {**(retention or {}), **workload.settings, **delay}
        topic = admin.create_topic(self.cluster, workload.partitions, self.replicas, settings)
        shape = shape or workload.shape
        with Stream(topic, shape, authority=self.authority, trimmed=bool(retention)) as stream:
            yield topic, stream
        topic.delete()
        until("the topic has left the disks", lambda: not any(observe.files_of(topic)))

    def _round(self) -> list[Sample]:
        workload, plan = self.workload, self.plan
        kept = retained(plan.stored_bytes // 200) if workload.trimmed else None
        limit = 0 if kept else plan.stored_bytes // self.replicas
        with self._stream(kept) as (_, stream):
            tails = {"tails": workload.groups, "grouped": True}
            written = stream.do("write", seconds=plan.round_seconds, bytes=limit, **tails)
            read = None if workload.groups else stream.do("read")
        samples = self._writing(written)
        if kept:
            if not written["records_deleted"]:
                raise RuntimeError("retention has deleted nothing, so the round shows nothing")
            deleted = workload.shape.payload_bytes(written["records_deleted"])
            samples.append(Sample(self.scenario, "MB deleted meanwhile", deleted / MB))
        elif read:
            samples += self._reading(f"{self.scenario}, read back", read)
        return samples

    def _paced_round(self, scenario: str, rate: float) -> list[Sample]:
        with self._stream() as (_, stream):
            written = stream.do("write", seconds=self.plan.round_seconds, rate=rate, tails=1)
        return [Sample(scenario, "requests/s offered", rate), *_latencies(scenario, written)]

    def _cold_round(self, topic: Topic, backlog: Stream) -> list[Sample]:
        observe.evict(topic)
        before = observe.device_read_bytes(self.cluster)
        with self._stream(shape=BESIDE) as (_, beside):
            beside.begin("write", seconds=600, rate=BESIDE_RATE, tails=1)
            read = backlog.do("read")
            written = beside.do("stop")
        if observe.device_read_bytes(self.cluster) - before < read["batch_bytes_read"] / 2:
            raise RuntimeError("the backlog was not read from a device, so it was not cold")
        return [
            *self._reading(self.scenario, read),
            Sample(self.scenario, "resident MB", read["resident_bytes"] / MB),
            Sample(self.scenario, "p99 ms beside it", written["p99_seconds"] * 1e3),
        ]

    def _writing(self, figures: Figures) -> list[Sample]:
        requests, seconds = figures["requests"], figures["seconds"]
        measures = {
            **self._costs(figures, figures["records"]),
            "requests/s": requests / seconds,
            "server CPU µs/request": figures["server_cpu_seconds"] / requests * 1e6,
            "resident MB": figures["resident_bytes"] / MB,
        }
        return [Sample(self.scenario, *measure) for measure in measures.items()]

    def _reading(self, scenario: str, figures: Figures) -> list[Sample]:
        costs = self._costs(figures, figures["records_read"])
        return [Sample(scenario, *measure) for measure in costs.items()]

    def _costs(self, figures: Figures, records: float) -> Figures:
        size, spent = self.workload.shape.payload_bytes(records), figures["server_cpu_seconds"]
        written, read = figures.get("batch_bytes", 0), figures.get("batch_bytes_read", 0)
        return {
            "MB/s": size / MB / figures["seconds"],
            "server CPU s/GB": spent / (size / GB),
            "server CPU ÷ floor": spent / self.kernel.cpu_seconds(written, self.replicas, read),
            "client CPU s/GB": figures["client_cpu_seconds"] / (size / GB),
        }


def _latencies(scenario: str, figures: Figures) -> list[Sample]:
    return [Sample(scenario, f"{it} ms", figures[f"{it}_seconds"] * 1e3) for it in ("p50", "p99")]
