"""Writes docs/operators.md from the registry. Run `make docs`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from bittrue.api.selection import backends_of
from bittrue.arithmetic.rules import Move
from bittrue.formats.tflite.schema import BUILTIN_NAMES, known_builtins
from bittrue.ops.operator import ANY_TYPE, Operator
from bittrue.runtime.catalog import Catalog, built_in_catalog

DOCS = Path(__file__).resolve().parents[1] / "docs"
# Codes in the list of builtins that are no operator.
PLACEHOLDERS = ("CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES")

INTRODUCTION = """\
# Operators

`make docs` generates this page from the registry; `GET /v2/ops` gives the same as JSON, with each
operator's attributes and an example. Operand order and layouts are TFLite's, but for ONNX's own
operators. [ONNX models](onnx.md) lists what those files may hold. The formulas are in the pages of
the [profiles](profiles.md), and of the families: {families}.

A native kernel may still decline a call, such as one whose weights are computed at run time. The
backend `auto` then uses the reference kernel.
"""


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    columns = list(header)
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def spell(signatures: Sequence[tuple[str, ...]]) -> str:
    """One name where all operands share it. Each operand's choices where all combinations go."""
    choices = [list(dict.fromkeys(operand)) for operand in zip(*signatures, strict=True)]
    if len(signatures) > 2 and len(signatures) == math.prod(map(len, choices)):
        *inputs, output = (" or ".join(each) for each in choices)
        return f"{', '.join(inputs)} → {output}"
    return "; ".join(
        names[0] if len(set(names)) == 1 else f"{', '.join(names[:-1])} → {names[-1]}"
        for names in signatures
    )


def computing_rows(catalog: Catalog, operator: Operator) -> list[list[str]]:
    """One row for each group of datatypes that the same profiles cover in the same way."""
    keys = catalog.registry.keys(operator.name)
    groups: dict[tuple[str, str, str], list[tuple[str, ...]]] = {}
    for datatypes in dict.fromkeys(key.datatypes for key in keys):
        own = [key for key in keys if key.datatypes == datatypes]
        native = {key.profile for key in own if "native" in backends_of(key)}
        others = {key.profile for key in own} - native
        tolerances = {key.profile: catalog.tolerance(key) for key in sorted(own)}
        inexact = ", ".join(f"{each:.1e} ({name})" for name, each in tolerances.items() if each)
        columns = ", ".join(sorted(native)), ", ".join(sorted(others))
        groups.setdefault((*columns, inexact), []).append(datatypes)
    return [[operator.name, spell(signatures), *columns] for columns, signatures in groups.items()]


def moving_row(catalog: Catalog, operator: Operator) -> list[str]:
    backends = sorted({x for key in catalog.registry.keys(operator.name) for x in backends_of(key)})
    datatypes = operator.output.datatypes
    return [
        operator.name,
        "any" if datatypes == ANY_TYPE else ", ".join(datatypes),
        " and ".join(backends),
    ]


def page() -> str:
    catalog = built_in_catalog()
    operators = [operator for _, operator in sorted(catalog.operators.items())]
    pages = sorted(DOCS.glob("operators/*.md"))
    families = ", ".join(f"[{each.stem}](operators/{each.name})" for each in pages)
    known = {builtin.name for builtin in known_builtins()}
    missing = sorted(set(BUILTIN_NAMES.values()) - known - set(PLACEHOLDERS))
    sections = [
        INTRODUCTION.format(families=families),
        "## Profiles\n",
        table(
            ("Profile", "Follows", "Checked against"),
            (
                (f"`{name}`", profile.follows, profile.checked_against or "rests on source alone")
                for name, profile in sorted(catalog.profiles.items())
            ),
        ),
        "## Operators that compute\n",
        "A tolerance is how far a float32 element may be from the runtime's, as a share of the\n"
        "tensor's largest magnitude. `verify` applies it. Everything else is exact to the bit.\n",
        table(
            ("Operator", "Datatypes", "Native and reference", "Reference only", "Tolerance"),
            (
                row
                for operator in operators
                if Move not in operator.kernels
                for row in computing_rows(catalog, operator)
            ),
        ),
        "## Operators that belong to every profile\n",
        table(
            ("Operator", "Datatypes of the output", "Backends"),
            (moving_row(catalog, each) for each in operators if Move in each.kernels),
        ),
        "## Unsupported TFLite builtins\n",
        "A model that has one of these, a newer builtin, or a custom operator that is not listed\n"
        "above is refused at load, with all such operators named.\n",
        ", ".join(f"`{name}`" for name in missing) + "\n",
    ]
    return "\n".join(sections)


if __name__ == "__main__":
    (DOCS / "operators.md").write_text(page(), encoding="utf-8")
