"""`bittrue ops`."""

import json
from typing import Annotated

import typer

from bittrue import InvalidInput
from bittrue_service.cli.command import Report
from bittrue_service.cli.target import Server, option
from bittrue_service.cli.terminal import Screen, counted
from bittrue_service.wire import Json


def ops(
    server: Server,
    op: Annotated[str | None, typer.Argument(help="Describe this operator alone")] = None,
    profile: Annotated[
        str | None, option("List only this profile's operators", "--profile", "-p")
    ] = None,
) -> Report:
    """List the operators and profiles, or describe one operator."""
    if op is not None and profile is not None:
        raise InvalidInput("give an operator or --profile, not both")
    with server.connect() as client:
        listing = client.ops(op)
    if profile is not None:
        known = {each["name"]: each for each in listing["profiles"]}
        if (name := profile.strip().lower()) not in known:
            raise InvalidInput(f"unknown profile {profile!r:.80}; there are {', '.join(known)}")
        listing["ops"] = [each for each in listing["ops"] if name in each["profiles"]]
        listing["profiles"] = [known[name]]
    return Report(listing, _draw_all if op is None else _draw_one)


def _draw_all(listing: Json, screen: Screen) -> None:
    every = {each["name"] for each in listing["profiles"]}

    def profiles(op: Json) -> str:
        if len(every) == 1:
            return ""
        return "all" if every <= set(op["profiles"]) else ", ".join(op["profiles"])

    screen.table(("Operator", "+Profiles"), ((x["name"], profiles(x)) for x in listing["ops"]))
    screen.table(("Profile", "+Follows"), ((x["name"], x["follows"]) for x in listing["profiles"]))
    screen.say(f"{counted(len(listing['ops']), 'operator')}. `bittrue ops NAME` describes one.")


def _draw_one(op: Json, screen: Screen) -> None:
    screen.say(op["name"] + (f", also {', '.join(op['aliases'])}" if op["aliases"] else ""))
    screen.table(
        ("Operand", "Name", "Note", "+Datatypes"),
        (
            (
                side[:-1],
                x["name"],
                ", ".join(key for key in ("optional", "repeated") if x[key]),
                " ".join(x["datatypes"]).lower(),
            )
            for side in ("inputs", "outputs")
            for x in op[side]
        ),
    )
    screen.table(
        ("Attribute", "Default", "+Values"),
        (
            (name, "required" if x["required"] else json.dumps(x.get("default")), _values(x))
            for name, x in op["attributes"].items()
        ),
    )
    kernels: dict[tuple[str, str], list[str]] = {}
    for kernel in op["kernels"]:
        key = " ".join(kernel["datatypes"]).lower(), ", ".join(kernel["backends"])
        kernels.setdefault(key, []).append(kernel["profile"])
    screen.table(
        ("Datatypes", "Backends", "+Profiles"), ((*key, ", ".join(x)) for key, x in kernels.items())
    )


def _values(schema: Json) -> str:
    """A JSON schema in a few words."""
    if "anyOf" in schema:
        return " or ".join(map(_values, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return ", ".join(map(str, schema.get("enum") or [schema["const"]]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(_values, schema['prefixItems']))}]"
    return f"[{_values(schema['items'])}, ...]" if "items" in schema else schema.get("type", "any")
