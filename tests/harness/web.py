"""Reads a node's HTTP listener."""

import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness.waiting import PATIENCE_S


def request(
    url: str,
    path: str,
    method: str = "GET",
    tls: ssl.SSLContext | None = None,
    headers: dict[str, str] | None = None,
) -> tuple[int, str]:
    address = urlsplit(url).netloc
    connection = HTTPConnection(address, timeout=PATIENCE_S)
    if tls:
        connection = HTTPSConnection(address, timeout=PATIENCE_S, context=tls)
    with closing(connection):
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


class Metrics:
    """One scrape, read by Prometheus's own strict parser."""

    def __init__(self, url: str, tls: ssl.SSLContext | None = None) -> None:
        status, text = request(url, "/metrics", tls=tls)
        assert status == 200, text
        families = text_string_to_metric_families(text)  # type: ignore[no-untyped-call]
        self._samples = [sample for family in families for sample in family.samples]
        self.names = {sample.name for sample in self._samples}

    def get(self, name: str, **labels: str) -> float | None:
        """The sum of the samples that have these labels."""
        values = [
            sample.value
            for sample in self._samples
            if sample.name == f"highwater_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None
