"""A model's layers, and how they drift."""

import json
import re
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

import bittrue
from support.harness.firmware import FORMS, LAYOUTS, tensors
from support.harness.page import DEMO, alert, choose, npy, press, rows, saved, settle, visit
from support.models.graphs import write_repository
from support.programs import output_of

IMAGE = {"image": np.random.default_rng(0).integers(0, 17, (1, 8, 8, 1), np.int8)}
X = np.array([[1, 2, 3, 4]], np.int8)
# The second of three additions is off by 5 in one element, and the third carries that on.
FAULTY = {
    "serving_default_x:0": X,
    "block/add;block/relu": 2 * X,
    "block/add_1": 3 * X + np.int8([0, 0, 5, 0]),
    "Call:0": 4 * X + np.int8([0, 0, 5, 0]),
}


def traced(profile):
    return bittrue.load(DEMO / "model.tflite", profile, "reference").trace(IMAGE)


def chart(page):
    return page.get_by_role("listbox", name="Drift by layer").get_by_role("option")


def statuses(page):
    return [re.search(r": (\w+),", x.get_attribute("aria-label"))[1] for x in chart(page).all()]


def open_dump(page, model):
    visit(page, model=model, view="drift")
    page.get_by_label("A device's dump").check()


def test_layers_and_their_times(page):
    visit(page, model="digits")
    choose(page, {"two samples.npy": npy(IMAGE["image"].repeat(2, 0))})
    press(page, "Layers", "link")
    assert [row[1:4] for row in rows(page, "Layers")] == [
        ["Conv2D", "features", "[1, 8, 8, 16]"],
        ["AveragePool2D", "pooled", "[1, 4, 4, 16]"],
        ["FullyConnected", "logits", "[1, 10]"],
        ["Softmax", "probabilities", "[1, 10]"],
    ]
    page.get_by_label("Slowest first").check()
    shares = np.array([float(row[-1].strip("<%")) for row in rows(page, "Layers")])
    assert list(shares) == sorted(shares, reverse=True) and abs(shares.sum() - 100) < 0.5
    widths = page.locator(".bar").evaluate_all(
        "bars => bars.map(x => parseFloat(getComputedStyle(x, '::before').width))"
    )
    assert np.divide(widths, widths[0]) == pytest.approx(shares / shares[0], abs=0.02)
    with page.expect_request("**/trace"):
        press(page, "Time again")
    page.get_by_role("button", name="Conv2D").press("Enter")
    expect(page.get_by_text("16 scales on axis 0").first).to_be_visible()


def test_the_demo_opens_on_two_profiles_that_drift(page):
    visit(page, model="digits", view="drift")
    assert "differs" in statuses(page) and "faulty" not in page.locator(".tabbed").inner_text()

    choose(page, {"image.npy": npy(IMAGE["image"])})
    ours, theirs = traced("litert"), traced("xnnpack")
    names = ("features", "pooled", "logits", "probabilities")
    shares = np.array([(ours[name] != theirs[name]).mean() for name in names])
    heights = [x.locator(".mark").first.bounding_box()["height"] for x in chart(page).all()]
    assert np.divide(heights, max(heights)) == pytest.approx(shares / shares.max(), abs=0.03)

    page.get_by_role("listbox").press("End")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("region", name="Selected layer")).to_contain_text("Layer 2, Fully")
    page.get_by_role("combobox", name="Against").select_option("litert")
    expect(page.get_by_text("No difference")).to_be_visible()


def test_a_profile_that_lacks_a_layer(page):
    page.refusals.add(501)
    visit(page, model="digits", view="drift")
    page.get_by_role("combobox", name="Against").select_option("mnn")
    page.get_by_text("mnn cannot run every layer, so litert stands in").click()
    expect(page.get_by_text("the profile 'mnn' has no kernel")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("mnn,litert")


def test_a_dump_of_free_size(page):
    open_dump(page, "int64")
    sent, got = [2**62, 1, 2, 3, 4], [2**62 + 1, 1, 2, 3, 4]
    choose(page, {"x.json": sent, "y.bin": np.int64(got).tobytes()}, "Dump files")
    assert rows(page, "Examples") == [["[0]", str(sent[0]), str(got[0])]]


def test_a_dump_of_another_runtime_is_explained(page):
    open_dump(page, "digits")
    choose(page, {"device.npz": saved(np.savez, **IMAGE | traced("xnnpack"))}, "Dump files")
    expect(page.get_by_role("status")).to_contain_text("First divergence: layer ")
    expect(page.get_by_role("region", name="Selected layer")).to_contain_text("xnnpack")
    choose(page, {"device.npz": saved(np.savez, **IMAGE | traced("litert"))}, "Dump files")
    expect(page.get_by_text("No difference")).to_be_visible()


def test_every_form_of_one_dump(page, tmp_path):
    def finds_the_fault():
        assert statuses(page) == ["match", "faulty", "inherited"]
        expect(page.get_by_role("status")).to_contain_text("First divergence: layer 1, Add")
        assert rows(page, "Examples") == [["[0, 2]", "9", "14"]]

    open_dump(page, "nested")
    for files in (
        {"device.npz": saved(np.savez_compressed, **FAULTY)},
        {"device.json": {name: x.tolist() for name, x in FAULTY.items()}},
        {re.sub(r"\W", "_", name) + ".bin": x.tobytes() for name, x in FAULTY.items()},
        {f"tensor{n}.npy": npy(x) for n, x in enumerate(FAULTY.values())},
        {"input0.npy": npy(X), "settings.json": {"board": "x"}}
        | {f"node{n}_Add.npy": npy(x) for n, x in enumerate(list(FAULTY.values())[1:])},
    ):
        choose(page, files, "Dump files")
        finds_the_fault()

    files = {f"{name}.npy": npy(x) for name, x in FAULTY.items()}
    write_repository(tmp_path, {**files, ".DS_Store": "", "log.txt": "", "other.npy": npy(X)})
    page.locator("input[webkitdirectory]").set_input_files(tmp_path)
    expect(page.get_by_text("other.npy")).to_be_visible()
    settle(page)
    finds_the_fault()


def test_a_folder_from_the_command_line(page, page_server, tmp_path):
    (tmp_path / "x.json").write_text(str(X.tolist()))
    trace = "-m", "bittrue_service", "trace", "nested", "x.json", "--url", page_server.url
    output_of(sys.executable, *trace, "--raw", "--output", "dump", cwd=tmp_path)
    open_dump(page, "nested")
    page.locator("input[webkitdirectory]").set_input_files(tmp_path / "dump")
    expect(page.get_by_text("No difference")).to_be_visible()
    expect(page.get_by_text("3 of 3 tensors checked")).to_be_visible()


def test_a_partial_or_wrong_dump(page):
    open_dump(page, "nested")
    page.refusals.add(400)
    choose(page, {"result.npy": npy(FAULTY["Call:0"])}, "Dump files")
    assert "no verdict is possible" in alert(page)
    choose(page, {"x.npy": npy(X)})
    assert statuses(page) == ["unchecked", "unchecked", "undetermined"]
    expect(page.get_by_text("1 of 3 tensors checked")).to_be_visible()
    for files, fault in [
        ({"a.npy": npy(X), "b.npy": npy(X)}, "a.npy: matches no tensor"),
        ({"Call_0.npy": npy(X), "Call_0.bin": bytes(4)}, "are both 'Call:0'"),
        ({"Call_0.npy": npy(X + 0.5)}, "1.5 at index 0"),
    ]:
        choose(page, files, "Dump files")
        assert fault in alert(page)
    choose(page, {"Call_0.bin": bytes(5)}, "Dump files")
    assert "'Call:0'" in alert(page) and "5 bytes" in alert(page)


@pytest.mark.parametrize("form", FORMS)
def test_a_correct_device_matches_and_a_fault_is_named(page, form):
    if page.get_by_role("heading", name="net", exact=True).count() == 0:
        open_dump(page, "net")
    page.get_by_label("Layout").select_option(form if form in LAYOUTS else "")
    choose(page, FORMS[form](tensors()), "Dump files")
    expect(page.get_by_role("status")).to_contain_text("No difference (4 of 4 tensors checked)")
    choose(page, FORMS[form](tensors({1: "missing_bias"})), "Dump files")
    expect(page.get_by_role("status")).to_contain_text("First divergence: layer 1, Conv2D")
    expect(page.get_by_role("region", name="Selected layer")).to_contain_text("missing_bias")


def test_trying_the_operator_opens_the_layers_own_operands(page):
    page.refusals |= {400, 501}
    dump = tensors({2: "missing_bias"})
    open_dump(page, "net")
    choose(page, FORMS["zip"](dump), "Dump files")
    page.get_by_role("button", name="Try the operator").click()
    for _ in range(2):
        expect(page.get_by_role("region", name="Your result")).to_contain_text("missing_bias fits")
        request = json.loads(page.get_by_label("Request body").input_value())
        assert request["inputs"][0]["data"] == dump["fc1"].ravel().tolist()
        assert request["outputs"][0]["data"] == dump["mixed"].ravel().tolist()
        page.reload()
