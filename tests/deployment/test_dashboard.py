"""The queries of config/grafana-dashboard.json."""

import json
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
from confluent_kafka import Producer

from harness import REPOSITORY, web
from harness.child import Child, run
from harness.lab import Lab
from harness.ports import LOOPBACK, free_ports
from harness.processes import ProcessCluster
from harness.rdkafka import Member, client_settings, create_partition
from harness.waiting import PATIENCE_S, wait_for

DASHBOARD = json.loads((REPOSITORY / "config/grafana-dashboard.json").read_text())
QUERIES = [
    target["expr"].replace("$job", "highwater").replace("$__rate_interval", "1m")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
]


@pytest.fixture(scope="module")
def cluster(module_lab: Lab) -> ProcessCluster:
    """One in which everything has happened that a panel shows."""
    settings = {
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    cluster = module_lab.start_cluster(brokers=2, controllers=1, http=True, settings=settings)
    assert isinstance(cluster, ProcessCluster)
    create_partition(cluster, "orders", [1, 2], {"cleanup.policy": "compact"})
    producer = Producer(client_settings(cluster, {"transactional.id": "writer"}))
    producer.init_transactions(PATIENCE_S)
    producer.begin_transaction()
    producer.produce("orders", b"paid", b"order")
    producer.commit_transaction(PATIENCE_S)
    with Member(cluster, "orders", "billing") as member:
        member.read(1)
        member.commit()
    return cluster


def test_promtool_parses_every_query(tmp_path: Path) -> None:
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(QUERIES)]
    file = tmp_path / "rules.json"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in run(["promtool", "check", "rules", file]).stdout


def test_the_nodes_export_every_metric_that_it_names(cluster: ProcessCluster) -> None:
    named = set(re.findall(r"\b(?:highwater|process)_\w+", " ".join(QUERIES)))
    assert len(named) > 20

    def missing() -> set[str]:
        return named.difference(*(web.Metrics(url).names for url in cluster.urls.values()))

    wait_for("no metric to be missing", missing, lambda left: not left)


@pytest.mark.slow
def test_every_query_has_an_answer_in_prometheus(cluster: ProcessCluster, tmp_path: Path) -> None:
    manual = (REPOSITORY / "docs/deploying.md").read_text()
    (settings,) = re.findall(r"(?ms)^```yaml\n(.*?)^```$", manual)
    targets = json.dumps([url.removeprefix("http://") for url in cluster.urls.values()])
    settings = re.sub(r"targets: .*", f"targets: {targets}", settings)
    (tmp_path / "prometheus.yml").write_text(f"global: {{scrape_interval: 1s}}\n{settings}")
    (tmp_path / "alerts.yml").symlink_to(REPOSITORY / "config/alerts.yml")
    address, log = f"{LOOPBACK}:{free_ports(1)[0]}", tmp_path / "prometheus.log"

    def has_answer(query: str) -> bool:
        with suppress(ConnectionError):
            path = f"/api/v1/query?{urlencode({'query': query})}"
            status, text = web.request(f"http://{address}", path)
            return status == 200 and bool(json.loads(text)["data"]["result"])
        return False

    command = [
        "prometheus",
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]
    prometheus = Child(command, stdout=log, stderr=log)
    try:
        wait_for(
            "no query to be unanswered",
            lambda: [query for query in QUERIES if not has_answer(query)],
            lambda left: not left,
        )
    finally:
        prometheus.kill()
