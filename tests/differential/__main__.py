"""Sends the same requests to Highwater and to Apache Kafka, and compares the answers."""

import argparse
import hashlib
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kio.schema.index import api_key_map

from compat.security.support.secured import Keys, secured
from differential import answers, ask, known
from differential.answers import Answer
from differential.ask import Subject
from harness import products
from harness.cluster import Cluster, Settings
from harness.paths import OUTSIDE, TESTS
from harness.process import unwind_on_termination

SETTINGS: Settings = {
    # Stated because the products' defaults differ.
    "default.replication.factor": 1,
    "min.insync.replicas": 1,
    # The rest keep thousands of requests quick.
    "max.connections.per.ip": 10_000,
    "connection.failed.authentication.delay.ms": 0,
    "log.segment.delete.delay.ms": 0,
}
# Kafka's answers are kept until one of these changes.
_SHAPING = [
    "differential/ask.py",
    "differential/answers.py",
    "differential/variations.py",
    "compat/security/support/kafka_table.py",
    "compat/security/support/scene.py",
    "pom.xml",
]


@contextmanager
def _cluster(name: str) -> Iterator[Cluster]:
    with (
        tempfile.TemporaryDirectory() as folder,
        secured(products.prepare(name, "quick"), Keys(Path(folder)), SETTINGS) as cluster,
    ):
        yield cluster


def _advertised(cluster: Cluster) -> dict[str, range]:
    listed = cluster.call("api_versions", 0).api_keys
    versions = {api_key_map[it.api_key]: range(it.min_version, it.max_version + 1) for it in listed}
    # Produce is advertised from version 0, and served from 3.
    return versions | {"produce": versions["produce"][3:]}


def _of_kafka(subjects: list[Subject], versions: dict[str, range]) -> dict[str, Answer]:
    shape = b"".join((TESTS / name).read_bytes() for name in _SHAPING) + repr(SETTINGS).encode()
    folder = OUTSIDE / "differential" / hashlib.sha256(shape).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{it.row}-{versions[it.row.api][-1]}.json" for it in subjects]
    if lacking := [pair for pair in zip(subjects, files, strict=True) if not pair[1].exists()]:
        with _cluster("kafka") as cluster:
            for subject, file in lacking:
                file.write_text(json.dumps(_transcript(cluster, subject, versions)))
    return {case: it for file in files for case, it in json.loads(file.read_text()).items()}


def _transcript(
    cluster: Cluster, subject: Subject, versions: dict[str, range]
) -> dict[str, Answer]:
    print(f"{cluster.product.name}: {subject.row}", file=sys.stderr)
    found = dict(ask.transcript(cluster, subject, versions[subject.row.api]))
    cluster.require_running()
    return found


def _print(unlisted: list[known.Difference]) -> None:
    """One line for all the versions of a difference."""
    versions = defaultdict(list)
    for it in unlisted:
        versions[it.subject, it.variation, it.what].append(it.version)
    for (subject, variation, what), each in versions.items():
        print(f"{subject} {variation} -> {what}    [{','.join(each)}]")


def main() -> int:
    parser = argparse.ArgumentParser("tests/differential/run", description=__doc__)
    parser.add_argument("apis", nargs="*", metavar="API", help="such as offset_fetch; default all")
    apis = parser.parse_args().apis
    if unknown := set(apis) - {it.row.api for it in ask.SUBJECTS}:
        parser.error(f"no such API: {', '.join(sorted(unknown))}")
    subjects = [it for it in ask.SUBJECTS if not apis or it.row.api in apis]

    ours: dict[str, Answer] = {}
    with _cluster("highwater") as cluster:
        versions = _advertised(cluster)
        if lacking := versions.keys() - {it.row.api for it in ask.SUBJECTS}:
            sys.exit(f"advertised, and never asked: {', '.join(sorted(lacking))}")
        for subject in subjects:
            ours |= _transcript(cluster, subject, versions)
    theirs = _of_kafka(subjects, versions)

    found = [
        known.Difference(*case.split(" ", 2), what)  # type: ignore[call-arg]
        # A variation is left out where its number happens to be an id that the cluster gave.
        for case in filter(theirs.__contains__, ours)
        for what in answers.differences(ours[case], theirs[case])
    ]
    unlisted, unused = known.sort_out(found)
    _print(unlisted)
    # A part of the APIs cannot show that an entry is out of date.
    stale = [] if apis else unused
    for pattern in stale:
        print(f"listed, and no longer so: {pattern}")
    differing = len({(it.subject, it.version, it.variation) for it in found})
    print(f"{len(ours):,} requests, {differing:,} answered differently, {len(unlisted):,} unlisted")
    return 1 if unlisted or stale else 0


if __name__ == "__main__":
    unwind_on_termination()
    sys.exit(main())
