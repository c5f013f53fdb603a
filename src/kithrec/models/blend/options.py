"""The options of `blend`."""

from typing import ClassVar

from pydantic import Field

from kithrec.options import Options


class BlendOptions(Options):
    tuning: ClassVar = {
        "factors": (16, 256),
        "penalty": (10.0, 500.0),
        "confidence": (3.0, 60.0),
        "ease_penalty": (20.0, 2000.0),
    }

    factors: int = Field(64, ge=1, le=1024, description="Dimension of the ALS vectors")
    penalty: float = Field(
        100, gt=0, le=1e6, description="ALS penalty; it shrinks with the rows below 100,000"
    )
    confidence: float = Field(
        20, ge=2, le=1e6, description="ALS weight of a like relative to no interaction"
    )
    sweeps: int = Field(8, ge=1, description="ALS passes")
    head: int = Field(3072, ge=1, le=16384, description="Maximum items that EASE covers")
    ease_penalty: float = Field(200, ge=1, le=1e9, description="EASE penalty")
    candidates: int = Field(
        160, ge=10, le=10_000, description="Items that the ranker scores per user"
    )
    history_share: float | None = Field(
        None, ge=0, le=1, description="A known group's own weight against its members': learned"
    )
