"""Reading /metrics, directly or through a real Prometheus."""

import http.client
import shutil
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs prometheus and promtool"
)


def fetch(address, path):
    with closing(http.client.HTTPConnection(address, timeout=60)) as link:
        link.request("GET", path)
        response = link.getresponse()
        return response.status, response.read().decode()


def scrape(address):
    """Values by name, followed by the values of the labels in the order of their names."""
    families = text_string_to_metric_families(fetch(address, "/metrics")[1])
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }
