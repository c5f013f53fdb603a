"""The training pipeline: fit the signals on each fold, train the rankers, refit on all data."""

from collections.abc import Sequence

import numpy as np

from kithrec.compute.blocks import Workers
from kithrec.compute.kernel import to_readonly
from kithrec.data.dataset import Dataset
from kithrec.data.items.tfidf import MAX_TEXT_CHARACTERS
from kithrec.models.blend.options import BlendOptions
from kithrec.models.blend.scorer import Ranker, Scorer, Signals
from kithrec.models.blend.signal import FitContext, Signal
from kithrec.models.blend.signals.content import MAX_REGRESSION_TERMS, Content
from kithrec.models.blend.training.examples import (
    CANDIDATE_COUNT,
    MAX_POSITIVES,
    SAMPLE_COUNT,
    FoldListBuilder,
    ListBuffer,
)
from kithrec.models.blend.training.folds import MAX_TOTAL_FOLD_ROWS, TARGET_LIST_COUNT, Folds
from kithrec.models.blend.training.history_share import learn_history_share
from kithrec.models.blend.training.rankers import Outcome, RankerTraining, estimate_new_item_factor
from kithrec.models.layout import State

#: The approximate bytes per entry of a training list, without and with timestamps.
ENTRY_BYTES, TIMED_ENTRY_BYTES = 56, 105
#: The approximate bytes per item of the sequence signal, per regression term, and per character.
SEQUENCE_BYTES, WEIGHT_BYTES, CHARACTER_BYTES = 6000, 3000, 50


def estimate_training_bytes(data: Dataset, options: BlendOptions) -> float:
    """Estimate the peak bytes for fitting the signals and storing the training lists."""
    vector_bytes = 12 * options.factors * (data.user_count + data.item_slots)
    ease_bytes = 5 * min(options.head, data.item_slots) ** 2
    # The transition graphs have full rows only for items with several events.
    sequence_bytes = SEQUENCE_BYTES * min(data.item_slots, len(data.events.times) / 10)
    texts = (filter(None, cells) for cells in data.catalogue.columns.values())
    character_count = sum(
        min(len(text), MAX_TEXT_CHARACTERS) for column in texts for text in column
    )
    weight_bytes = WEIGHT_BYTES * min(character_count / 30, MAX_REGRESSION_TERMS)
    content_bytes = max(weight_bytes, CHARACTER_BYTES * character_count)
    return vector_bytes + ease_bytes + sequence_bytes + content_bytes + _estimate_list_bytes(data)


def _estimate_list_bytes(data: Dataset) -> float:
    list_count = TARGET_LIST_COUNT
    # Counting the lists sorts the timestamps, which is slow on large data.
    if data.row_count < MAX_TOTAL_FOLD_ROWS / 2:
        list_count = Folds(data, False, np.random.default_rng(0)).max_list_count
    entry_bytes = TIMED_ENTRY_BYTES if len(data.events.times) else ENTRY_BYTES
    return list_count * (CANDIDATE_COUNT + SAMPLE_COUNT + MAX_POSITIVES) * entry_bytes


def learn_rankers(
    data: Dataset,
    signal_classes: Sequence[type[Signal]],
    options: BlendOptions,
    seed: int,
    workers: Workers,
) -> tuple[Signals, State]:
    """Return the signals fitted on all of `data`, and the state of the trained rankers."""
    previous, ranker_state = _learn_on_folds(data, signal_classes, options, seed, workers)
    return Signals.fit_all(
        signal_classes, data, options, FitContext(seed, workers, previous)
    ), ranker_state


def _learn_on_folds(
    data: Dataset,
    signal_classes: Sequence[type[Signal]],
    options: BlendOptions,
    seed: int,
    workers: Workers,
) -> tuple[Sequence[Signal], State]:
    """Return the last fold's signals, for a warm start, and the state of the trained rankers."""
    rng = np.random.default_rng(seed)
    folds, builder = Folds(data, Content in signal_classes, rng), None
    buffers = [
        ListBuffer(folds.max_list_count, MAX_POSITIVES),
        ListBuffer(folds.max_list_count),
        ListBuffer(folds.max_list_count),
    ]
    previous: Sequence[Signal] = ()
    for fold in workers.track_progress(folds, "Building training folds", len(folds)):
        fitting = FitContext(
            int(rng.integers(1 << 31)),
            workers,
            previous,
            has_leakage=not fold.extends_previous,
            ranks_new_items=len(fold.new_item_queries.owners) > 0,
        )
        builder = FoldListBuilder(
            fold, Signals.fit_all(signal_classes, fold.data, options, fitting), rng, workers
        )
        builder.fill_buffers(*buffers)
        previous = [signal.to_warm_start(data) for signal in builder.signals.instances]
    signals = (
        Signals.fit_all(signal_classes, data, options, FitContext(seed, workers))
        if builder is None
        else builder.signals
    )
    training = RankerTraining(signals, estimate_new_item_factor(data), seed, workers)
    state = training.train_rankers(buffers)
    history_share = 0.0
    if builder is not None and state["outcomes"][Ranker.GROUP] != Outcome.INSUFFICIENT_DATA:
        history_share = learn_history_share(
            builder, Scorer(signals, to_readonly(state["networks"]), options.candidates)
        )
    return previous, state | {"history_share": [history_share]}
