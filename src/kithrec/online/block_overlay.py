"""The blocks of a model, together with those that are newer than it."""

from collections import ChainMap

from kithrec.data.social.blocks import BlockRow, Blocks, Pair


class BlockOverlay:
    """One thread at a time applies rows, while any number read `partners`."""

    def __init__(self, fitted: Blocks) -> None:
        self._fitted_pairs = fitted.pairs
        self._states: dict[Pair, bool] = {}
        #: As `Blocks.partners`.
        self.partners = ChainMap[str, frozenset[str]]({}, fitted.partners)

    def apply_rows(self, rows: list[BlockRow]) -> None:
        self._states |= {(user, blocked): bool(is_active) for user, blocked, is_active in rows}
        changed: dict[str, set[str]] = {}
        for left, right, _ in rows:
            is_blocked = self._is_active((left, right)) or self._is_active((right, left))
            for user, other in ((left, right), (right, left)):
                if user not in changed:
                    changed[user] = set(self.partners.get(user, ()))
                (changed[user].add if is_blocked else changed[user].discard)(other)
        self.partners.update({user: frozenset(others) for user, others in changed.items()})

    def _is_active(self, pair: Pair) -> bool:
        return self._states.get(pair, pair in self._fitted_pairs)
