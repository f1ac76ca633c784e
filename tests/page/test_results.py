"""Boxes, masks, labels and downloads, and what the address and Refresh keep."""

import json

import numpy as np
from playwright.sync_api import expect

from support.harness.browser import watched_page
from support.harness.page import choose, press, rows, settle, values, visit
from support.harness.server import Server
from support.models.graphs import GraphBuilder, write_repository
from support.public_models import model_bytes, shared


def test_boxes_a_mask_and_labels_that_fit_nothing(browser, tmp_path):
    def model(name, source, labels):
        text = shared(f"data/images/{labels}_labels.txt").read_bytes()
        return {f"{name}/model.tflite": model_bytes(source), f"{name}/labels.txt": text}

    files = model("ssd", "ssd_mobilenet_v1_uint8", "coco")
    files |= model("deeplab", "deeplabv3_mnv2_dm05_uint8", "pascal_voc_segmentation")
    files |= model("anomaly", "mlperf_ad_int8", "coco")
    cat = {"cat.jpg": shared("data/images/cat_720p.jpg").read_bytes()}
    with (
        Server(write_repository(tmp_path, files)) as server,
        watched_page(browser, f"{server.until_ready().url}/") as page,
    ):
        visit(page, model="ssd")
        choose(page, cat)
        assert rows(page, "Detections")[0][0] == "cat"
        drawn = page.get_by_role("img", name="The picture with its boxes")
        with_boxes = drawn.screenshot()
        page.get_by_label("Lowest score").fill("1")
        assert drawn.screenshot() != with_boxes
        visit(page, model="deeplab")
        choose(page, cat)
        assert {row[0] for row in rows(page, "Classes in the mask")[:2]} == {"background", "cat"}
        visit(page, model="anomaly")
        expect(page.get_by_text("90 labels fit no output")).to_be_visible()
        expect(page.get_by_role("table")).to_have_count(0)


def test_an_output_is_downloaded_whole(page):
    visit(page, model="float32")
    sent = np.arange(2000, dtype=np.float32) / 8
    choose(page, {"x.bin": sent.tobytes()})
    saved = {}
    for name in ("Download .bin", ".json"):
        with page.expect_download() as download:
            press(page, name)
        saved[download.value.suggested_filename] = download.value.path().read_bytes()
    assert saved["y.bin"] == sent.tobytes() and json.loads(saved["y.json"])["data"] == sent.tolist()


def test_the_profile_is_in_the_address(page):
    visit(page, model="digits")
    page.get_by_role("combobox", name="Profile").select_option("xnnpack")
    press(page, "Layers", "link")
    page.reload()
    press(page, "Results", "link")
    expect(page.get_by_text("Profile xnnpack")).to_be_visible()
    expect(page.get_by_role("combobox", name="Profile")).to_have_value("xnnpack")
    page.evaluate("history.go(-3)")
    expect(page.get_by_text("Profile litert")).to_be_visible()


def test_refresh_picks_up_a_reloaded_model(browser, tmp_path):
    write_repository(tmp_path, {"weigh.tflite": weighing_of((1, 1))})
    with (
        Server(tmp_path, "--model-control") as server,
        watched_page(browser, f"{server.until_ready().url}/") as page,
    ):
        visit(page)
        choose(page, {"x.json": [1, 2]})
        for weights, shown in (((3, 4), "11"), ((0, 0, 0), "0")):
            (tmp_path / "weigh.tflite").write_bytes(weighing_of(weights))
            server.http.post("/v2/repository/models/weigh/load").raise_for_status()
            press(page, "Refresh")
            expect(page.locator(".values")).to_have_text(shown)
        settle(page)
        assert "[-1, 3]" in page.locator(".ports").inner_text() and values(page) == [["0"]]


def weighing_of(weights):
    g = GraphBuilder()
    x = g.input("x", (1, len(weights)))
    return g.model(g.node("FullyConnected", [x, g.constant([weights])], "y", (1, 1)))
