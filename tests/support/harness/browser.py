"""Headless Chromium, on a page that may talk to one server only."""

import os
import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.fspath(path), args=_FLAGS)


@contextmanager
def watched_page(browser, url, **options):
    """Fails on an error in the console or a script, and on a request for anything outside `url`.

    Chromium logs every failed request, so a test adds the statuses it expects to `page.refusals`.
    """
    context = browser.new_context(base_url=url, **options)
    page, complaints = context.new_page(), []
    page.refusals, page.complaints = set(), complaints
    page.set_default_timeout(30_000)

    def on_console(message):
        status = re.match(r"Failed to load resource: .* status of (\d+)", message.text)
        if message.type == "error" and not (status and int(status[1]) in page.refusals):
            complaints.append(f"{message.text} at {message.location['url']}")

    page.on("console", on_console)
    page.on("pageerror", lambda error: complaints.append(str(error)))
    context.on("request", lambda x: x.url.startswith(url) or complaints.append(f"asked {x.url}"))
    try:
        yield page
    finally:
        context.close()
    assert not complaints, complaints
