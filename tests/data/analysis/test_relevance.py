from dataclasses import replace

import numpy as np
import pytest

from kithrec.compute.csr import Csr
from kithrec.data.analysis.relevance import measure_homophily
from tests.helpers import load_demo_dataset, parse_dataset


def shuffle_links(data, seed, fraction=1.0):
    """Return `data` with the targets of a `fraction` of its links shuffled."""
    rng, links = np.random.default_rng(seed), data.links
    is_shuffled = rng.random(len(links.columns)) < fraction
    friends = np.where(is_shuffled, rng.permutation(links.columns), links.columns)
    return replace(data, links=Csr.from_pairs(links.height, links.row_indices, friends))


def test_shared_item_count_equals_set_intersection():
    data = load_demo_dataset()
    seen_items = [set(data.history.rows.get_row_columns(user)) for user in range(data.user_count)]
    pairs = zip(data.links.row_indices, data.links.columns, strict=True)
    expected = np.mean([len(seen_items[user] & seen_items[friend]) for user, friend in pairs])
    assert measure_homophily(data).linked_items == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_homophily_is_uninformative_only_when_all_links_are_shuffled(seed):
    assert measure_homophily(shuffle_links(load_demo_dataset(), seed)).is_uninformative
    assert not measure_homophily(shuffle_links(load_demo_dataset(), seed, 0.7)).is_uninformative


def test_too_few_links_are_assumed_informative():
    assert not measure_homophily(
        parse_dataset("u a, v b, w a, x b", "u v, v w, w x, x u")
    ).is_uninformative
    assert not measure_homophily(parse_dataset("u a, v b")).is_uninformative
