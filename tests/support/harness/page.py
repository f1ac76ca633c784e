"""What a user does on the web page, and sees there."""

import io
import itertools
import json
from urllib.parse import urlencode

import numpy as np
from playwright.sync_api import expect

from support.public_models import ROOT

DEMO = ROOT / "service/bittrue_service/demo/digits"
MARKUP = '<img src=x onerror="alert(1)"><i>a</i> &amp; b:c'
MARKUP_MODEL = "<i>a&amp;b #1?%41 é"
_VISITS = itertools.count()


def settle(page):
    """Waits until nothing on the page is loading."""
    expect(page.locator(":is(.card, .empty, .bad):visible").first).to_be_visible()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def visit(page, **place):
    # The query makes it a fresh load, which a change of the fragment alone is not.
    page.goto(f"./?{next(_VISITS)}#{urlencode(place)}")
    settle(page)


def press(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()
    if role == "link":
        expect(page.get_by_role(role, name=name, exact=True)).to_have_attribute(
            "aria-current", "page"
        )
    settle(page)


def choose(page, files, zone="Input files"):
    """`files` maps names to bytes, or to anything else that is then written as JSON."""
    payloads = [
        {
            "name": name,
            "mimeType": "application/octet-stream",
            "buffer": content if isinstance(content, bytes) else json.dumps(content).encode(),
        }
        for name, content in files.items()
    ]
    page.get_by_role("group", name=zone).locator("input").first.set_input_files(payloads)
    settle(page)


def saved(save, *arguments, **keywords):
    """The bytes that `np.save` or its like writes."""
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


def npy(values, dtype=None):
    return saved(np.save, np.asarray(values, dtype))


def rows(page, table):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.get_by_role("table", name=table).locator("tbody tr:visible").evaluate_all(cells)


def values(page):
    """Each output's elements, as shown."""
    return [text.split(", ") for text in page.locator(".values").all_text_contents()]


def alert(page):
    return page.get_by_role("alert").inner_text()
