"""The Grafana dashboard asks only for series that a real server gives."""

import json
import re

from prometheus_client.parser import text_string_to_metric_families

from support.harness.server import serving
from support.models.graphs import weighing_model, weighing_request, write_repository
from support.public_models import ROOT

# Prometheus adds these to whatever it scrapes.
TARGET_LABELS = {"job", "instance"}


def test_every_query_uses_real_metrics_and_labels(tmp_path):
    with serving(write_repository(tmp_path, {"m.tflite": weighing_model()})) as client:
        client.post("/v2/models/m/infer", json=weighing_request([1, 2]))
        families = list(text_string_to_metric_families(client.get("/metrics").text))
    labels = {x.name: {*x.labels, *TARGET_LABELS} for family in families for x in family.samples}
    dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    shown = set()
    for target in targets:
        query = target["expr"]
        selectors = re.findall(r"(\w+)\{([^}]*)\}", query)
        assert len(selectors) == len(re.findall(r"bittrue_|process_", query)) > 0, query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \(([^)]*)\)", query)))
        legend = re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])
        assert set(legend) <= set(grouped), query
        for name, matchers in selectors:
            assert {*re.findall(r"(\w+)[=!]", matchers), *grouped} <= labels[name], query
            shown.add(name)
    for variable in dashboard["templating"]["list"][1:]:
        name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert label in labels[name]
    ours = [family.name for family in families if family.name.startswith("bittrue_")]
    left_out = [x for x in ours if not any(name.startswith(x) for name in shown)]
    assert all(name.endswith("_created") for name in left_out)
