from benchmarks.crowd.tally import Tally


def test_a_group_counts_once_for_each_other_node_and_a_missing_pair_is_not_in_touch():
    tally = Tally(range(3), sent={"a": (0, 100), "b": (1, 104), "late": (2, 200)})
    for group, receiver, when in [("a", 1, 102), ("a", 1, 150), ("a", 0, 150), ("a", 2, 110), ("b", 0, 107)]:
        tally.arrive(group, receiver, when)

    figures = tally.delivery(100, 200, lambda *_: True)
    assert (figures["due"], figures["delivered"], figures["median_seconds"]) == (4, 0.75, 3)
    assert tally.repeats == 2
    assert tally.all_in_touch(100, lambda *_: True) is None
    assert tally.all_in_touch(100, lambda *pair: 2 not in pair) == 7
