"""The reply to a write."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Receipt:
    """The result of a write.

    Attributes:
        stored: The number of rows that this call added. A retry adds none.
        notes: Messages that the caller should log.
    """

    stored: int
    notes: list[str] = field(default_factory=list)
