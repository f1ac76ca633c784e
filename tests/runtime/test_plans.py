"""Which shapes are compiled for, in a model whose sizes keep changing."""

from types import SimpleNamespace

import pytest

from bittrue.runtime.lru_cache import LruCache
from bittrue.runtime.planning import plan_cache
from bittrue.runtime.planning.plan import Purpose
from bittrue.runtime.planning.plan_cache import Plans


@pytest.fixture
def changing(monkeypatch):
    """Each compilation takes two seconds on a clock of its own."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(plan_cache, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def make(shapes, purpose):
        clock.now += 2 * (purpose is Purpose.SPEED)
        return SimpleNamespace(shapes=shapes, purpose=purpose)

    return Plans(make, ((1,),), resizes_often=True)


def is_compiled(changing, size):
    plan = changing.to_run(((size,),))
    assert plan.shapes == ((size,),)
    return plan.purpose is Purpose.SPEED


@pytest.mark.parametrize("size", [1, 7], ids=["the stored shape", "another"])
def test_a_shape_is_compiled_for_when_it_comes_again(changing, size):
    assert [is_compiled(changing, size) for _ in range(3)] == [False, True, True]


def test_compiling_stays_a_share_of_the_time(changing):
    twice = [[is_compiled(changing, size) for _ in range(2)][1] for size in range(2, 7)]
    assert twice == [True, True, True, False, False]
    slow = changing.to_run(((6,),))
    changing.note_run(slow, 3.9)
    assert not is_compiled(changing, 6)
    changing.note_run(slow, 0.2)
    assert is_compiled(changing, 6)


def test_the_value_used_longest_ago_goes():
    recent = LruCache(2)
    for key in "abac":
        recent.get_or_make(key, key.upper)
    assert [recent.get(key) for key in "abc"] == ["A", None, "C"]
