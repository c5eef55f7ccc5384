from pyg_fairhet.core import cache


def test_the_least_recently_used_go_first_and_huge_values_stay():
    cache.clear()
    for key in "abc":
        cache.put(key, key.upper(), 10 * cache.MAX_BYTES)
    assert cache.get("a") == "A"
    cache.put("d", "D", cache.MAX_BYTES)
    assert [cache.get(key) for key in "abcd"] == ["A", None, "C", "D"]
    cache.clear()
    assert cache.get("a") is None
