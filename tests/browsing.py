"""Headless Chromium, and plain requests, for the dashboard's tests and its benchmark."""

import http.client
import json
import shutil
from contextlib import closing, contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


def request(address, path, body=None, **headers):
    """The status and the answer, parsed if it is JSON. With a body it is a POST."""
    headers = {"Content-Type": "application/json"} | {name.replace("_", "-"): text for name, text in headers.items()}
    with closing(http.client.HTTPConnection(address, timeout=120)) as link:
        data = body if body is None or isinstance(body, str) else json.dumps(body)
        link.request("GET" if body is None else "POST", path, data, headers)
        response = link.getresponse()
        text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.getheader("Content-Type", "") else text
