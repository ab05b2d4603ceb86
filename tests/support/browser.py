"""Real Chromium, driven through ChromeDriver's WebDriver protocol."""

import base64
import contextlib
import json
import os
import shutil
import subprocess

import requests

from support.mirror import unused_port
from support.programs import running

ENTER, TAB, CONTROL = "\ue007", "\ue004", "\ue009"
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Unlike 127.0.0.1, a name over http is no secure context. That is how a lab sees its server.
    "--host-resolver-rules=MAP lab.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    def __init__(self, url):
        self._url = url

    def call(self, path, **body):
        reply = requests.post(f"{self._url}/{path}", json=body, timeout=60)
        assert reply.ok, reply.text
        return reply.json()["value"]

    def open(self, url):
        self.call("url", url=url)

    def value(self, expression):
        return self.call("execute/sync", script=f"return {expression}", args=[])

    def click(self, selector, using="css selector"):
        self.call(f"element/{self._find(selector, using)}/click")

    def type(self, selector, text):
        self.call(f"element/{self._find(selector)}/value", text=text)

    def devtools(self, command, **parameters):
        return self.call("goog/cdp/execute", cmd=command, params=parameters)

    def resize(self, width, height=740):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **size)

    def screenshot(self):
        return base64.b64decode(self.devtools("Page.captureScreenshot")["data"])

    def console(self):
        return [line["message"] for line in self.call("se/log", type="browser")]

    def requested(self):
        lines = self.call("se/log", type="performance")
        events = (json.loads(line["message"])["message"] for line in lines)
        sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
        return [event["params"]["request"]["url"] for event in sent]

    def _find(self, selector, using="css selector"):
        [element] = self.call("element", using=using, value=selector).values()
        return element


@contextlib.contextmanager
def chromium(downloads):
    port = unused_port()
    options = {
        "binary": shutil.which("chromium"),
        "args": _FLAGS + ["--no-sandbox"] * (os.geteuid() == 0),
        "prefs": {"download.default_directory": str(downloads)},
    }
    logs = {"browser": "ALL", "performance": "ALL"}
    wanted = {"alwaysMatch": {"goog:chromeOptions": options, "goog:loggingPrefs": logs}}
    with running(["chromedriver", f"--port={port}"], port, stdout=subprocess.DEVNULL):
        session = Browser(f"http://127.0.0.1:{port}").call("session", capabilities=wanted)
        url = f"http://127.0.0.1:{port}/session/{session['sessionId']}"
        try:
            yield Browser(url)
        finally:
            requests.delete(url, timeout=30)
