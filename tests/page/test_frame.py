"""The page as a whole: the list, the key, a proxy, slow replies, markup and small screens."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from support.harness.browser import watched_page
from support.harness.page import (
    MARKUP,
    MARKUP_MODEL,
    alert,
    choose,
    press,
    rows,
    settle,
    values,
    visit,
)
from support.harness.server import Server


@contextmanager
def proxy(server, prefix):
    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {k: v.encode("latin-1") for k, v in self.headers.items()}
            headers["Accept-Encoding"] = "identity"
            path = self.path.removeprefix(prefix)
            reply = server.http.request(self.command, path, content=body, headers=headers)
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_POST = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}{prefix}/"
        finally:
            listener.shutdown()


def test_the_demo_behind_a_prefix_and_a_key(browser):
    with (
        Server("--api-key", "clé 1") as server,
        proxy(server.until_ready(), "/tools/bittrue") as url,
        watched_page(browser, url) as page,
    ):
        page.refusals.add(401)
        visit(page)
        key = page.get_by_label("API key")
        expect(key).to_be_focused()
        expect(page.get_by_role("alert")).to_have_count(0)
        key.fill("wrong")
        key.press("Enter")
        assert "refused that key" in alert(page)
        key.fill(" clé 1 ")
        key.press("Enter")
        expect(page.get_by_role("cell", name="three")).to_be_visible()
        page.reload()
        expect(page.get_by_role("cell", name="three")).to_be_visible()
        press(page, "Forget key")
        page.reload()
        expect(key).to_be_visible()


def test_versions_and_failures_in_the_list(page):
    models = page.get_by_role("navigation", name="Models")
    visit(page, model="weigh")
    choose(page, {"x.json": [1, 2]})
    assert values(page) == [["11"]]
    press(page, "weigh v1", "link")
    choose(page, {"x.json": [1, 2]})
    assert values(page) == [["3"]]
    models.get_by_role("link", name="broken unavailable the file is truncated").click()
    assert "outside its 100 bytes" in alert(page)
    page.go_back()
    expect(page.get_by_role("heading", name="weigh")).to_be_visible()
    visit(page, model="gone")
    expect(page.get_by_text("no such model")).to_be_visible()


def test_an_empty_list_and_a_model_that_is_loading(page):
    loading = {"name": "digits", "version": "1", "state": "LOADING", "reason": ""}
    page.route("**/index", lambda route: route.fulfill(json=[]), times=1)
    visit(page)
    expect(page.get_by_text("This server has no models")).to_be_visible()
    page.route("**/index", lambda route: route.fulfill(json=[loading]), times=1)
    page.get_by_role("button", name="Refresh").click()
    expect(page.get_by_text("The server is loading it")).to_be_visible()
    expect(page.get_by_role("cell", name="three")).to_be_visible()


def test_failures_are_shown_and_pass(page):
    page.refusals |= {400, 502}
    visit(page, model="digits")
    page.route("**/infer", lambda route: route.fulfill(status=502, body="<h1>nginx</h1>"), times=1)
    press(page, "Sample")
    assert "502" in alert(page)
    page.get_by_role("combobox", name="Profile").select_option("A list…")
    for text, outcome in [("nonesuch", "alert"), ("xnnpack,litert", "table")]:
        page.get_by_label("Profile, as a list").fill(text)
        page.keyboard.press("Enter")
        settle(page)
        expect(page.get_by_role(outcome)).to_be_visible()
        expect(page.locator(".tabbed")).to_contain_text(text)


def test_slow_work_never_overwrites_newer(page):
    visit(page, model="weigh")
    zone = page.get_by_role("group", name="Input files").locator("input")
    slow = {"name": "slow.json", "mimeType": "text/plain", "buffer": b"[1, 0]"}
    # Each holds one result back, and takes no notice of an abort.
    for owner in ("Response", "File"):
        page.evaluate(
            """owner => {
                const { prototype } = window[owner], original = prototype.arrayBuffer;
                window.held = new Promise(hold => prototype.arrayBuffer = async function () {
                    if (this.url?.endsWith("/ops")) return original.call(this);
                    prototype.arrayBuffer = original;
                    const result = await original.call(this);
                    await new Promise(hold);
                    return result;
                });
            }""",
            owner,
        )
        zone.set_input_files(slow)
        page.evaluate("held.then(() => {})")
        expect(page.get_by_role("status")).to_be_visible()
        choose(page, {"quick.json": [0, 1]})
        page.evaluate("held.then(release => release())")
        page.wait_for_timeout(200)
        settle(page)
        assert values(page) == [["4"]], owner
        expect(page.get_by_role("alert")).to_have_count(0)


def test_names_stay_text(page):
    def is_text():
        assert MARKUP in page.locator(".tabbed").text_content()
        assert page.locator("main :is(img, i)").count() == 0

    visit(page, model=MARKUP_MODEL)
    assert page.get_by_role("heading", level=1).inner_text() == MARKUP_MODEL
    assert page.title().startswith(MARKUP_MODEL)
    assert rows(page, "Top classes")[0][0] == MARKUP
    is_text()
    press(page, "Layers", "link")
    press(page, "Conv2D")
    is_text()
    press(page, "Drift", "link")
    is_text()
    page.get_by_label("A device's dump").check()
    page.refusals.add(400)
    choose(page, {"<i>.npz": b""}, "Dump files")
    assert "<i>.npz" in alert(page)


def test_every_view_fits_a_phone_and_names_its_controls(browser, page_server):
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    with watched_page(browser, f"{page_server.url}/", **phone) as page:
        page.refusals.add(501)
        views = [{"model": MARKUP_MODEL, "view": x} for x in ("results", "layers", "drift")]
        for place in [{"model": "digits"}, *views, {"op": "Conv2D"}]:
            visit(page, **place)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, place
            for line in page.locator("body").aria_snapshot().splitlines():
                role = line.strip("- ").split()[0].rstrip(":")
                if role in ("button", "link", "combobox", "textbox", "checkbox", "radio", "img"):
                    assert f'{role} "' in line, place

        def brightness():
            colour = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
            return int(colour[4:].split(",")[0])

        assert brightness() < 50
        page.get_by_label("Theme").select_option("Light")
        visit(page)
        assert brightness() > 200
