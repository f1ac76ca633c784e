"""A model's verdict in plain sentences."""

from collections.abc import Sequence

from bittrue.conformance.divergence import ModelVerdict, NodeFinding

_MAX_LISTED = 8


def summarize_verdict(verdict: ModelVerdict, profile: str) -> str:
    first = verdict.first_divergence
    if first is None:
        count = sum(len(each.tensors) for each in verdict.nodes)
        subject = f"All {count} supplied tensors match" if count != 1 else "The tensor matches"
        return f"{subject} {profile}."
    sentences = [_where(first), _why(first, names_faults=not verdict.explained_by)]
    if verdict.explained_by:
        sentences.append(f"A whole run of {_either(verdict.explained_by)} gives every tensor.")
    elif later := [each for each in verdict.nodes if each.suspects and each is not first]:
        sentences.append(f"There are further causes at or before {_nodes(later)}.")
        if common := set(first.explained_by).intersection(*(x.explained_by for x in later)):
            sentences.append(f"The arithmetic of {_either(sorted(common))} fits them all.")
    elif sum(each.differs for each in verdict.nodes) > 1:
        sentences.append("Every later difference follows from that one.")
    return " ".join(filter(None, sentences))


def summarize_comparison(verdict: ModelVerdict, profile: str, against: str) -> str:
    first = verdict.first_divergence
    if first is None:
        return f"{profile} and {against} give the same tensors for this input."
    faulty = sum(each.status == "faulty" for each in verdict.nodes)
    return (
        f"{profile} and {against} part at node {first.index} ({first.op}). "
        f"They compute {faulty} of {len(verdict.nodes)} nodes differently."
    )


def _where(node: NodeFinding) -> str:
    tensor = next(each for each in node.tensors if each.drift.mismatches)
    extent = (
        f"{tensor.drift.mismatches:,} of {tensor.elements:,} elements differ, "
        f"by up to {tensor.drift.max_abs_diff:g}"
    )
    if node.status == "faulty":
        return f"Node {node.index} ({node.op}) is the first to go wrong: {extent}."
    return (
        f"The first difference is at node {node.index} ({node.op}): {extent}. "
        f"The cause lies among {len(node.suspects)} nodes from {node.suspects[0]} to {node.index}; "
        "supply their tensors to narrow it down."
    )


def _why(node: NodeFinding, names_faults: bool) -> str:
    reasons = []
    if node.explained_by:
        reasons.append(f"That is what {_either(node.explained_by)} gives there.")
    if node.faults and names_faults:
        first, *others = node.faults
        reasons.append(f"The fault {first.name} fits: {first.description}")
        if others:
            reasons.append(f"So does {_either([each.name for each in others])}.")
    if not reasons and node.status == "faulty":
        return "No profile and none of the usual faults gives its output."
    return " ".join(reasons)


def _either(names: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _nodes(nodes: Sequence[NodeFinding]) -> str:
    listed = ", ".join(str(each.index) for each in nodes[:_MAX_LISTED])
    more = f" and {len(nodes) - _MAX_LISTED} more" if nodes[_MAX_LISTED:] else ""
    return f"node{'s' * (len(nodes) > 1)} {listed}{more}"
