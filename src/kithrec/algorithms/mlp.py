"""A small network that scores feature rows: one ReLU hidden layer plus a linear skip path."""

from typing import Any, NamedTuple

import numpy as np

from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
from kithrec.compute.products import add_product
from kithrec.compute.simd import (
    LANES,
    WIDE_LANES,
    fma,
    load,
    load_wide,
    max_lanes,
    multiply_lanes,
    reduce_sum,
    splat,
    store,
)

HIDDEN_UNITS = WIDE_LANES


class NetworkViews(NamedTuple):
    """Views of a network's parameters, which are one flat array so that Adam takes one step."""

    #: Features by hidden units.
    inputs: Array
    biases: Array
    outputs: Array
    linear: Array
    #: The output bias, as an array of length 1.
    constant: Array


def count_parameters(width: int) -> int:
    """Return the length of a network for `width` features, a multiple of `LANES`."""
    return width * HIDDEN_UNITS + 2 * HIDDEN_UNITS + width + LANES


def split_network(network: Array, width: int) -> NetworkViews:
    ends = np.cumsum([width * HIDDEN_UNITS, HIDDEN_UNITS, HIDDEN_UNITS, width, 1])
    inputs, *other_parts = np.split(network, ends)[:-1]
    return NetworkViews(inputs.reshape(width, HIDDEN_UNITS), *other_parts)


def build_linear_network(weights: Array, constant: float = 0) -> Array:
    network = np.zeros(count_parameters(len(weights)), np.float32)
    parts = split_network(network, len(weights))
    parts.linear[:], parts.constant[:] = weights, constant
    return network


def predict_scores(networks: Array, features: Array) -> Array:
    """Return the mean score of one or more `networks`, for `features` of any leading shape."""
    out, hidden = (
        np.empty(features.shape[:-1], np.float32),
        np.empty((SCORING_CHUNK_ROWS, HIDDEN_UNITS), np.float32),
    )
    rows = features.reshape(-1, features.shape[-1])
    _fill_scores(to_readonly(np.atleast_2d(networks)), rows, hidden, out.reshape(-1))
    return out


#: Number of rows scored at a time, chosen so that their activations fit in the L1 cache.
SCORING_CHUNK_ROWS = 48


@kernel
def _fill_scores(networks: Array, features: Array, hidden: Array, out: Array) -> None:
    write_mean_scores(networks, features, hidden, out)


@inner_kernel
def write_mean_scores(networks: Array, features: Array, hidden: Array, out: Array) -> None:
    """Write the mean score of `networks` for each row of `features` to `out`."""
    for start in range(0, len(out), len(hidden)):
        chunk = out[start : start + len(hidden)]
        for row in range(len(chunk)):
            chunk[row] = 0
        for network_index in range(len(networks)):
            rows = features[start : start + len(chunk)]
            add_scores(networks[network_index], rows, hidden, np.float32(1 / len(networks)), chunk)


@inner_kernel
def add_scores(network: Array, features: Array, hidden: Array, weight: Any, out: Array) -> None:
    """Add `weight` times each row's score to `out`, and write the activations to `hidden`."""
    row_count, width = features.shape
    bias_offset = width * HIDDEN_UNITS
    output_offset, linear_offset = bias_offset + HIDDEN_UNITS, bias_offset + 2 * HIDDEN_UNITS
    for row in range(row_count):
        store(hidden, row * HIDDEN_UNITS, load_wide(network, bias_offset))
    add_product(
        features, width, np.int64(1), row_count, width, network, hidden, np.int64(HIDDEN_UNITS)
    )
    for row in range(row_count):
        activations, sums = max_lanes(load_wide(hidden, row * HIDDEN_UNITS), 0), splat(0)
        store(hidden, row * HIDDEN_UNITS, activations)
        for k in range(0, width, LANES):
            sums = fma(load(features, row * width + k), load(network, linear_offset + k), sums)
        score = reduce_sum(
            multiply_lanes(activations, load_wide(network, output_offset))
        ) + reduce_sum(sums)
        out[row] += weight * (score + network[linear_offset + width])
