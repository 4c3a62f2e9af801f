"""Prometheus's own checker, on live metrics and on what deploy/ ships."""

import json
import urllib.request
from pathlib import Path

import pytest

from compat.support.programs import kcat
from harness.admin import Topic
from harness.cluster import Cluster
from harness.paths import REPOSITORY
from harness.promtool import promtool
from harness.wait import DEADLINE_SECONDS, until
from harness.wire import HOST

DEPLOY = REPOSITORY / "deploy"
HOSTILE = 'g"}\nforged 1\\\x1b'


@pytest.fixture(autouse=True)
def _only_highwater(pytestconfig: pytest.Config) -> None:
    if pytestconfig.getoption("product") != "highwater":
        pytest.skip("Kafka has no /metrics")


def scrape(cluster: Cluster) -> list[bytes]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    urls = [f"http://{HOST}:{node.admin_port}/metrics" for node in cluster.brokers]
    return [direct.open(url, timeout=DEADLINE_SECONDS).read() for url in urls]


@pytest.mark.groups
def test_live_metrics_pass_the_linter(cluster: Cluster, topic: Topic) -> None:
    kcat(cluster, "-P", "-t", topic.name, stdin=b"a\nb\n")
    from_the_start = ["-Xauto.offset.reset=earliest", f"-Xclient.id={HOSTILE}"]
    kcat(cluster, *from_the_start, "-c", "1", "-G", HOSTILE, topic.name)
    lag = b'kafka_consumergroup_lag{consumergroup="g\\"}\\nforged'
    until("the group has a lag", lambda: any(lag in text for text in scrape(cluster)))
    for text in scrape(cluster):
        promtool("check", "metrics", stdin=text)
        series = [line.rpartition(b" ")[0] for line in text.splitlines() if line[:1] != b"#"]
        assert len(series) == len(set(series))


def test_rules_are_valid_and_pass_their_unit_tests() -> None:
    promtool("check", "config", "--lint-fatal", DEPLOY / "prometheus" / "prometheus.yml")
    promtool("test", "rules", DEPLOY / "prometheus" / "alerts.test.yml")


def test_dashboard_queries_are_valid(tmp_path: Path) -> None:
    panels = json.loads((DEPLOY / "grafana" / "highwater.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    rules = [
        {"record": f"query_{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(queries)
    ]
    # JSON is YAML too.
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert b"%d rules found" % len(rules) in promtool("check", "rules", tmp_path / "rules.yml")
    assert len(rules) > len(panels) / 2
