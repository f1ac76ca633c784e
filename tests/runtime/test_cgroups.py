"""The files are laid out as proc(5) and the kernel's cgroup documentation describe them."""

import pytest

from bittrue.runtime import thread_pool
from bittrue.runtime.cgroups import cpu_quota, memory_limit
from support.models.graphs import write_repository

VERSION_2 = "30 24 0:26 {root} {folder}/v\\0402 rw,nosuid shared:4 - cgroup2 cgroup2 rw"
VERSION_1 = (
    "33 25 0:29 {root} {folder}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
    "34 25 0:30 {root} {folder}/memory rw - cgroup cgroup rw,memory"
)
GROUPS_1 = "5:memory:/pod/box\n3:cpu,cpuacct:/pod/box\n"


@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "expected"),
    [
        (VERSION_2, "/", "0::/\n", {}, (None, None)),
        (VERSION_2, "/", "0::/\n", {"v 2/cpu.max": "max 100000\n"}, (None, None)),
        (
            VERSION_2,
            "/",
            "0::/\n",
            {"v 2/cpu.max": "250000 100000\n", "v 2/memory.max": "2147483648\n"},
            (3, 2**31),
        ),
        (
            VERSION_2,
            "/",
            "0::/pod/box\n",
            {
                "v 2/pod/box/cpu.max": "50000 100000\n",
                "v 2/pod/cpu.max": "400000 100000\n",
                "v 2/pod/box/memory.max": "max\n",
                "v 2/pod/memory.max": "4096\n",
                "v 2/other/memory.max": "1024\n",
            },
            (1, 4096),
        ),
        (
            VERSION_1,
            "/",
            GROUPS_1,
            {
                "cpu/pod/box/cpu.cfs_quota_us": "200000\n",
                "cpu/pod/box/cpu.cfs_period_us": "100000\n",
                "cpu/cpu.cfs_quota_us": "-1\n",
                "cpu/cpu.cfs_period_us": "100000\n",
                "memory/pod/box/memory.limit_in_bytes": "9223372036854771712\n",
            },
            (2, None),
        ),
        (VERSION_1, "/pod/box", GROUPS_1, {"memory/memory.limit_in_bytes": "8192\n"}, (None, 8192)),
    ],
)
def test_the_limits_are_the_least_of_the_own_group_and_its_ancestors(
    tmp_path, mounts, root, groups, files, expected
):
    mounts = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts.format(root=root, folder=tmp_path)
    write_repository(tmp_path, files | {"self/cgroup": groups, "self/mountinfo": mounts})
    assert (cpu_quota(tmp_path / "self"), memory_limit(tmp_path / "self")) == expected


def test_a_system_with_no_cgroups_has_no_limits(tmp_path):
    assert (cpu_quota(tmp_path), memory_limit(tmp_path)) == (None, None)


@pytest.mark.parametrize(("quota", "expected"), [(None, 8), (3, 3), (99, 8)])
def test_a_containers_quota_bounds_the_threads(monkeypatch, quota, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(thread_pool, "cpu_quota", lambda: quota)
    assert thread_pool.available_cpus() == expected
