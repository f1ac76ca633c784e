"""Lists what programs can rely on, as facts that every later release must keep.

At a release, in tests/: `python -m released.interface > released/COMMIT/interface.json`.
"""

import inspect
import json

from typer.main import get_command

import bittrue
import bittrue_service
from bittrue_service import cli


def _signature(function):
    """Parameters in order, as `name`, `name=default`, or with `*` in front if keyword-only."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(x.kind.name, "") + x.name + ("" if x.default is x.empty else f"={x.default!r}")
        for x in inspect.signature(function).parameters.values()
    ]


def python_names():
    """Each public function and method with its parameters. Other names have None."""
    found = {}
    for package in (bittrue, bittrue_service):
        for name in package.__all__:
            value, label = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.isclass(value) and issubclass(value, Exception):
                found |= {f"{label} is {base.__name__}": None for base in value.__mro__[1:-2]}
                continue
            # Only `load` makes a Model.
            found[label] = None if value is bittrue.Model else _signature(value)
            if inspect.isclass(value):
                for member in {*dir(value), *getattr(value, "__dataclass_fields__", ())}:
                    if not member.startswith("_"):
                        held = getattr(value, member, None)
                        found[f"{label}.{member}"] = _signature(held) if callable(held) else None
    return dict(sorted(found.items()))


def flags():
    return {
        name: sorted(flag for x in command.params for flag in (*x.opts, *x.secondary_opts))
        for name, command in {"": get_command(cli.app), **get_command(cli.app).commands}.items()
    }


def _fields(value, path=""):
    if isinstance(value, dict):
        return {x for key, each in value.items() for x in _fields(each, f"{path}.{key}")}
    if isinstance(value, list):
        # A list that was empty at a release may have entries now.
        return {path, *(x for each in value for x in _fields(each, f"{path}[]"))}
    return {path}


def replies(client):
    """The fields that the demo's server really sends."""
    image = {"name": "image", "datatype": "INT8", "shape": [1, 8, 8, 1], "data": [*range(64)]}
    infer = {"id": "a", "inputs": [image]}
    wrong = {"name": "logits", "datatype": "INT8", "shape": [1, 10], "data": [*range(10)]}
    add = client.get("/v2/ops/Add").json()["example"]
    result = client.post("/v2/ops/Add/infer", json=add).json()["outputs"][0]
    calls = {
        "/v2/models/digits/infer": infer,
        "/v2/models/digits/trace": infer,
        "/v2/models/digits/verify": infer | {"outputs": [wrong]},
        "/v2/models/digits/compare": infer | {"against": "xnnpack"},
        "/v2/ops/Add/infer": add,
        "/v2/ops/Add/verify": add | {"outputs": [result | {"data": [99] * len(result["data"])}]},
        "/v2/ops/Add/vectors": {"count": 2},
        "/v2/repository/index": {},
        **dict.fromkeys(("/v2", "/v2/health/live", "/v2/health/ready", "/v2/ops/Add")),
        **{f"/v2/models/digits{x}": None for x in ("", "/ready", "/config", "/stats", "/graph")},
    }
    found = {}
    for path, body in calls.items():
        reply = client.get(path) if body is None else client.post(path, json=body)
        assert reply.status_code == 200, reply.text
        found[path] = sorted(_fields(reply.json()))
    metrics = [line.split() for line in client.get("/metrics").text.splitlines()]
    return found | {
        "/metrics": sorted(x[2] for x in metrics if x[1] == "TYPE" and "bittrue" in x[2])
    }


def routes(client):
    paths = client.get("/openapi.json").json()["paths"]
    return {path: sorted(methods) for path, methods in paths.items()}


def request_fields(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    return {
        name: sorted(schema.get("properties", ()))
        for name, schema in schemas.items()
        if name.endswith(("Request", "Parameters", "Body"))
    }


def operators(client):
    """Each operator's names and attributes, and for each datatype the profiles that have it."""
    found = {}
    listing = client.get("/v2/ops").json()
    every = sorted(each["name"] for each in listing["profiles"])
    for op in listing["ops"]:
        profiles = {}
        for kernel in op["kernels"]:
            profiles.setdefault(",".join(kernel["datatypes"]), []).append(kernel["profile"])
        found[op["name"]] = [*op["aliases"], *op["attributes"]]
        for datatypes, names in profiles.items():
            group = "any profile" if sorted(names) == every else None
            for name in [group] if group else names:
                found.setdefault(f"{op['name']} in {name}", []).append(datatypes)
    return found


def describe(client):
    return {
        "python": python_names(),
        "flags": flags(),
        "routes": routes(client),
        "requests": request_fields(client),
        "replies": replies(client),
        "operators": operators(client),
    }


if __name__ == "__main__":
    from support.harness.server import serving

    with serving() as demo:
        sections = (
            f"{json.dumps(section)}: {{\n"
            + ",\n".join(f" {json.dumps(key)}: {json.dumps(x)}" for key, x in facts.items())
            + "\n}"
            for section, facts in describe(demo).items()
        )
        print("{" + ",\n".join(sections) + "}")
