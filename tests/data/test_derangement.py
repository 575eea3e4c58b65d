from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wmaudit.data.derangement import derange
from wmaudit.errors import UserError


def assert_deranges(targets, order):
    assert sorted(order) == list(range(len(targets)))
    assert all(targets[source] != own for source, own in zip(order, targets, strict=True))


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=30), st.integers(0, 2**32))
def test_every_possible_input_is_deranged_and_every_other_refused(targets, seed):
    if 2 * max(Counter(targets).values()) > len(targets):
        with pytest.raises(UserError, match="more than half"):
            derange(targets, seed)
    else:
        assert_deranges(targets, derange(targets, seed))


def test_exactly_half_at_the_papers_size():
    targets = ["Nothing happens."] * 10_000 + [str(index % 50) for index in range(10_000)]
    order = derange(targets, 42)
    assert_deranges(targets, order)
    assert order == derange(targets, 42) != derange(targets, 43)
