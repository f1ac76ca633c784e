"""The operator playground."""

import json

import pytest
from playwright.sync_api import expect

from support.harness.page import alert, press, rows, settle, visit


@pytest.fixture(autouse=True)
def _profiles_may_refuse(page):
    page.refusals |= {400, 501}


def columns(page):
    """Each profile's elements."""
    names = page.locator(".answers thead th div").all_text_contents()
    return dict(zip(names, list(zip(*rows(page, "by profile"), strict=True))[1:], strict=True))


def send(page, text):
    page.get_by_label("Request body").fill(text)
    settle(page)


def test_it_opens_on_a_difference(page, page_server):
    visit(page, model="weigh")
    press(page, "Operators", "link")
    catalog = page_server.http.get("/v2/ops").json()
    example = json.loads(page.get_by_label("Request body").input_value())
    shown, refusals = columns(page), page.get_by_role("region", name="Refusals").inner_text()
    for profile in (each["name"] for each in catalog["profiles"]):
        body = {**example, "parameters": {"profile": profile}}
        reply = page_server.http.post("/v2/ops/Conv2D/infer", json=body).json()
        if "error" in reply:
            assert profile not in shown and reply["error"] in refusals
        else:
            assert shown[profile] == tuple(map(str, reply["outputs"][0]["data"]))
    assert len(set(shown.values())) > 1


def test_differences_are_marked_against_the_baseline(page):
    """1, 5, -2 and 8 quarters: LiteRT rounds twice, and XNNPACK once, to even."""
    unit = {"datatype": "INT8", "quantization": {"scale": 1}}
    inputs = [
        {**unit, "shape": [1, 1, 4, 1], "data": [1, 5, -2, 8]},
        {**unit, "shape": [1, 1, 1, 1], "data": [1]},
    ]
    visit(page, op="CONV_2D")
    send(page, json.dumps({"inputs": inputs, "outputs": [{**unit, "quantization": {"scale": 4}}]}))
    shown = columns(page)
    assert (shown["litert"], shown["xnnpack"]) == (("1", "2", "-1", "2"), ("0", "1", "0", "2"))
    for baseline in ("litert", "xnnpack"):
        page.get_by_label("Baseline").select_option(baseline)
        shown = columns(page)
        by_row = zip(*shown.values(), strict=True)
        assert next(iter(shown)) == baseline
        marked = [x for row in by_row for x in row if x != row[0]]
        assert page.locator("mark").all_text_contents() == marked
    page.get_by_label("Only differences").check()
    assert [row[0] for row in rows(page, "by profile")] == [f"[0, 0, {n}, 0]" for n in range(3)]


def test_extreme_values_survive(page):
    visit(page, op="Identity")
    for datatype, data, expected in [
        ("INT64", "9223372036854775807, -9007199254740993", None),
        ("FP32", 'NaN, "-Infinity", -0.0, 1e-3', "NaN, -Infinity, -0, 0.001"),
    ]:
        shape = data.count(",") + 1
        tensor = f'{{"datatype": "{datatype}", "shape": [{shape}], "data": [{data}]}}'
        send(page, f'{{"inputs": [{tensor}]}}')
        assert set(columns(page).values()) == {tuple((expected or data).split(", "))}
        expect(page.get_by_role("status")).to_contain_text("agree")


def test_wrong_requests(page):
    visit(page, op="Nonesuch")
    expect(page.get_by_text("no such operator")).to_be_visible()
    page.get_by_role("combobox", name="Operator").select_option("Add")
    expect(page.get_by_role("table")).to_be_visible()
    for text, fault in [("{", "not JSON"), ("[]", "JSON object"), ('{"inputs": 3}', "inputs")]:
        send(page, text)
        assert fault in alert(page)


def test_a_hard_case_parts_profiles_that_the_example_does_not(page):
    visit(page, op="AveragePool2D")
    assert len(set(columns(page).values())) == 1
    press(page, "Find a hard case")
    assert len(set(columns(page).values())) > 1


def test_an_edited_request_outlives_a_reload_and_back(page):
    visit(page, op="Add")
    editor = page.get_by_label("Request body")
    example = editor.input_value()
    send(page, edited := example + "\n ")
    page.reload()
    expect(editor).to_have_value(edited)
    page.get_by_role("combobox", name="Operator").select_option("Mul")
    expect(editor).not_to_have_value(edited)
    page.go_back()
    expect(editor).to_have_value(edited)
    press(page, "Example")
    page.reload()
    expect(editor).to_have_value(example)


def test_on_a_phone_the_profiles_that_differ_come_first(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, op="Conv2D")
    baseline, *others = columns(page).values()
    page.set_viewport_size(size)
    same = [each == baseline for each in others]
    assert same == sorted(same) and len(set(same)) == 2
