"""A model's verdict in plain sentences."""

from collections.abc import Sequence

from bittrue.conformance.verdict import Following, ModelVerdict, NodeFinding, TensorFinding

_MAX_LISTED = 8
_MAX_DESCRIBED = 3


def summarize_verdict(verdict: ModelVerdict, profile: str) -> str:
    sentences = [_constants(verdict), _order(verdict, profile)]
    first = verdict.first_divergence
    if first is None and not verdict.found_order:
        count = len(_tensors(verdict))
        subject = f"All {count} supplied tensors match" if count != 1 else "The tensor matches"
        sentences.append(f"{subject} {profile}.")
    elif verdict.follows:
        sentences += _following(verdict.follows)
    elif first and verdict.explained_by:
        sentences += _other_runtime(first, verdict.explained_by, profile)
    elif first:
        sentences += [_where(first), _why(first), *_later(verdict, first)]
    return " ".join(filter(None, [*sentences, _fallbacks(verdict), *_extents(verdict)]))


def summarize_comparison(verdict: ModelVerdict, profile: str, against: str) -> str:
    first = verdict.first_divergence
    if first is None:
        sentences = [f"{profile} and {against} give the same tensors for this input."]
    else:
        differing = sum(each.status == "faulty" for each in verdict.nodes)
        sentences = [
            f"{profile} and {against} part at node {first.index} ({first.op}).",
            f"They compute {differing} of {len(verdict.nodes)} nodes differently.",
        ]
        if first.faults:
            rules = _either([each.name for each in first.faults[:_MAX_LISTED]])
            sentences.append(f"At node {first.index}, {against} differs as {rules} would.")
    return " ".join(filter(None, [*sentences, _fallbacks(verdict)]))


def _tensors(verdict: ModelVerdict) -> list[TensorFinding]:
    return [each for node in verdict.nodes for each in node.tensors]


def _constants(verdict: ModelVerdict) -> str:
    if not (wrong := verdict.wrong_constants):
        return ""
    more = f", and so do {len(wrong) - 1} more" if wrong[1:] else ""
    return (
        f"The constant {wrong[0].name!r:.200} differs from the model's ({_extent(wrong[0])})"
        f"{more}: the device has other weights."
    )


def _order(verdict: ModelVerdict, profile: str) -> str:
    if not (order := verdict.found_order):
        return ""
    if verdict.first_divergence:
        return f"The dump is permuted: it is in {order} order, and was read so."
    return (
        f"The values are those of {profile}, but permuted: they are in {order} order. "
        f"If that is meant, say so with --layout {order}, or Layout on the page."
    )


def _following(follows: Following) -> list[str]:
    exceptions = follows.exceptions
    sentences = [f"This follows {_either(follows.profiles)}, except at {_nodes(exceptions)}."]
    for node in exceptions[:_MAX_DESCRIBED]:
        if tensor := next((each for each in node.tensors if each.drift.mismatches), None):
            lead = f"Node {node.index} ({node.op}) departs from {follows.profiles[0]}"
            sentences += [f"{lead}: {_extent(tensor, node.where)}.", _why(node)]
    return sentences


def _other_runtime(first: NodeFinding, others: Sequence[str], profile: str) -> list[str]:
    extent = _extent(next(each for each in first.tensors if each.drift.mismatches), first.where)
    rules = [each.name for each in first.faults[:_MAX_LISTED]]
    return [
        f"A whole run of {_either(others)} gives every tensor.",
        f"The first difference from {profile} is at node {first.index} ({first.op}): {extent}.",
        f"That fits {_either(rules)}." if rules else "",
    ]


def _later(verdict: ModelVerdict, first: NodeFinding) -> list[str]:
    if later := [each for each in verdict.nodes if each.suspects and each is not first]:
        sentences = [f"There are further causes at or before {_nodes(later)}."]
        if first.tensors[0].extent != "whole" and not first.faults:
            return ["Without its whole tensor, the later differences cannot be judged."]
        if common := set(first.explained_by).intersection(*(x.explained_by for x in later)):
            sentences.append(f"The arithmetic of {_either(sorted(common))} fits them all.")
        return sentences
    is_alone = sum(each.differs for each in verdict.nodes) == 1
    return [] if is_alone else ["Every later difference follows from that one."]


def _extent(tensor: TensorFinding, where: str | None = None) -> str:
    if not tensor.drift.examples:
        return "its CRC-32 differs"
    among = f"{tensor.elements:,}" if tensor.extent == "whole" else f"the first {tensor.elements:,}"
    return (
        f"{tensor.drift.mismatches:,} of {among} elements differ, "
        f"by up to {tensor.drift.max_abs_diff:g}" + (f", all {where}" if where else "")
    )


def _where(node: NodeFinding) -> str:
    extent = _extent(next(each for each in node.tensors if each.drift.mismatches), node.where)
    if node.status == "faulty":
        return f"Node {node.index} ({node.op}) is the first to go wrong: {extent}."
    lead = f"The first difference is at node {node.index} ({node.op}): {extent}."
    if node.is_inexact:
        return (
            f"{lead} That may be no fault: floats there are right within a tolerance, "
            "which only their values can show."
        )
    if not node.suspects:
        return lead
    return (
        f"{lead} The cause lies among {len(node.suspects)} nodes from {node.suspects[0]} to "
        f"{node.index}; supply their whole tensors to narrow it down."
    )


def _why(node: NodeFinding) -> str:
    reasons = []
    if node.explained_by:
        reasons.append(f"That is what {_either(node.explained_by)} gives there.")
    if node.faults:
        first, *others = node.faults
        lead = "The fault" if node.status == "faulty" else "If its inputs are right, the fault"
        reasons.append(f"{lead} {first.name} fits: {first.description}")
        if others:
            reasons.append(f"So does {_either([each.name for each in others[:_MAX_LISTED]])}.")
    if not reasons and node.status == "faulty":
        return "No profile and none of the usual faults gives its output."
    return " ".join(reasons)


def _fallbacks(verdict: ModelVerdict) -> str:
    """A difference matters most, but a match under a fallback is not the named runtime's either."""
    suspects = {each for node in verdict.nodes for each in node.suspects}
    nodes = [each for each in verdict.nodes if each.fallback]
    doubtful = [each for each in nodes if each.index in suspects]
    if not nodes:
        return ""
    names = _either(sorted({str(each.fallback) for each in doubtful or nodes}))
    lead = f"{_nodes(doubtful or nodes).capitalize()} ran under the fallback {names}"
    return f"{lead}, so a difference there may be no fault." if doubtful else f"{lead}."


def _extents(verdict: ModelVerdict) -> list[str]:
    tensors = _tensors(verdict)
    counts = {
        "Only the first values were checked in {}.": sum(x.extent == "first" for x in tensors),
        "The CRC-32 was checked in {}.": sum(x.extent == "crc32" for x in tensors),
        "Padding after each row was skipped in {}.": sum(x.is_padded for x in tensors),
    }
    return [text.format(f"{n} tensor{'s' * (n > 1)}") for text, n in counts.items() if n]


def _either(names: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _nodes(nodes: Sequence[NodeFinding]) -> str:
    listed = ", ".join(str(each.index) for each in nodes[:_MAX_LISTED])
    more = f" and {len(nodes) - _MAX_LISTED} more" if nodes[_MAX_LISTED:] else ""
    return f"node{'s' * (len(nodes) > 1)} {listed}{more}"
