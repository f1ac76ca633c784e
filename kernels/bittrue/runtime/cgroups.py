"""The CPU and memory limits of this process's cgroup and its ancestors, in version 1 or 2."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_SELF = Path("/proc/self")
# Version 1 has no word for "unlimited", and gives a number near 2**63.
_UNLIMITED = 2**62


def cpu_quota(process: Path = _SELF) -> int | None:
    """In CPUs, rounded up."""
    forms = ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    quotas = (math.ceil(x[0] / x[-1]) for x in _limits(process, "cpu", *forms))
    return min(quotas, default=None)


def memory_limit(process: Path = _SELF) -> int | None:
    """In bytes."""
    limits = _limits(process, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min((x[0] for x in limits), default=None)


def _limits(process: Path, controller: str, *forms: list[str]) -> Iterator[list[int]]:
    for folder in _folders(process, controller):
        for files in forms:
            # With no limit the files are missing, or say "max" or -1.
            with suppress(OSError, ValueError):
                numbers = [int(x) for name in files for x in (folder / name).read_text().split()]
                if numbers and all(0 < each < _UNLIMITED for each in numbers):
                    yield numbers


def _folders(process: Path, controller: str) -> Iterator[Path]:
    try:
        groups, mounts = (
            (process / name).read_text(errors="surrogateescape").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    # Version 2 lists no controller, and so has the key "".
    own = {name: x[2] for x in (y.split(":", 2) for y in groups) for name in x[1].split(",")}
    for mount in mounts:
        fields = mount.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        is_version_1 = kind == "cgroup" and controller in options
        if not (kind == "cgroup2" or is_version_1):
            continue
        root, point = map(_unescaped, fields[3:5])
        path = PurePosixPath(own.get(controller if is_version_1 else "", root))
        # A container may see its host's name for the group that is mounted as its root.
        is_inside = path.is_relative_to(root) and ".." not in path.parts
        inner = path.relative_to(root) if is_inside else PurePosixPath()
        yield from (Path(point, each) for each in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
