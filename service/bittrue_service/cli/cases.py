"""`bittrue verify`, for files of single operators' cases."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bittrue import Error, InvalidInput
from bittrue_service.cli.case_files import SUFFIXES, read_cases
from bittrue_service.cli.command import Report
from bittrue_service.cli.target import Choice
from bittrue_service.cli.terminal import Screen, counted, number, progress
from bittrue_service.tensor_files.files import files_in
from bittrue_service.wire import Json

if TYPE_CHECKING:
    from bittrue_service.client import Client


def verify_cases(client: "Client", paths: Sequence[Path], op: str | None, choice: Choice) -> Report:
    files = [
        file
        for path in paths
        for file in (files_in(path) if path.is_dir() else [path])
        if file is path or file.suffix.lower() in SUFFIXES
    ]
    cases = [(file, n, *case) for file in files for n, case in enumerate(read_cases(file, op))]
    if not cases:
        raise InvalidInput(f"{', '.join(map(str, paths))} holds no case")
    verdicts = []
    with progress("Verifying", len(cases)) as advance:
        for file, position, name, keywords in cases:
            chosen: Json = {
                "profile": choice.profile or keywords.get("profile"),
                "backend": choice.backend,
            }
            try:
                verdict = client.verify_op(name, **(keywords | chosen))
            except Error as error:
                raise type(error)(f"{file}, case {position}: {error}") from None
            verdicts.append({"file": str(file), "case": position, "op": name} | verdict)
            advance(1)
    failed = [each for each in verdicts if not each["match"]]
    document = {"match": not failed, "total": len(verdicts), "failed": len(failed)}
    return Report(document | _common_causes(verdicts) | {"cases": verdicts}, _draw, not failed)


def _common_causes(verdicts: Sequence[Json]) -> Json:
    """The profiles that give every case's results, and the faults that give every wrong one."""
    profiles = set.intersection(*(set(each["explained_by"]) for each in verdicts))
    faults = [{x["name"]: x for x in each["faults"]} for each in verdicts if not each["match"]]
    shared = [x for name, x in (faults or [{}])[0].items() if all(name in each for each in faults)]
    return {"explained_by": sorted(profiles), "faults": shared}


def _draw(result: Json, screen: Screen) -> None:
    def row(case: Json) -> list[object]:
        first = case["examples"][0]
        example = f"{first['index']} is {number(first['actual'])}, not {number(first['expected'])}"
        causes = ", ".join([*case["explained_by"], *(x["name"] for x in case["faults"])])
        counts = f"{case['mismatches']:,}", number(case["max_abs_diff"])
        return [case["file"], case["case"], case["op"], *counts, example, causes]

    screen.table(
        ("+File", ">Case", "Operator", ">Differ", ">Max", "+First", "+Explained by"),
        (row(case) for case in result["cases"] if not case["match"]),
    )
    lines = [f"{result['total'] - result['failed']:,} of {counted(result['total'], 'case')} match."]
    if not result["match"] and result["explained_by"]:
        lines.append(
            f"Every case is explained by the profile {' or '.join(result['explained_by'])}."
        )
    lines += [f"Every mismatch fits {x['name']}: {x['description']}" for x in result["faults"]]
    screen.say(*lines, style="bold")
