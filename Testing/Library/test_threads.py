import threading

import pytest

from KneeSegLib.core.threads import map_in_threads, preload_in_background


def test_map_runs_concurrently_and_nested_calls_stay_on_their_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    barrier = threading.Barrier(2, timeout=30)

    def count_nested_threads(item):
        barrier.wait()
        return item, len({threading.get_ident(), *map_in_threads(lambda _: threading.get_ident(), range(9))})

    assert map_in_threads(count_nested_threads, "ab") == [("a", 1), ("b", 1)]


def test_map_raises_first_exception_and_stays_usable(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with pytest.raises(KeyError, match="first"):
        map_in_threads({}.__getitem__, ["first", "second"])
    assert threading.get_ident() not in map_in_threads(lambda _: threading.get_ident(), range(2))


@pytest.mark.parametrize(("thread_count", "expected_call_count"), [("1", 0), ("2", 1)])
def test_preload_honors_thread_limit_and_drops_exception(thread_count, expected_call_count, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
    calls = []
    with preload_in_background(lambda: (calls.append(1), 1 / 0)):
        pass
    assert len(calls) == expected_call_count
