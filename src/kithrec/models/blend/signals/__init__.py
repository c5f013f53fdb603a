"""The signals of `blend`. To add one, write a subclass of `Signal` and list it in `SIGNALS`."""

from kithrec.models.blend.signal import Signal
from kithrec.models.blend.signals.categories import Categories
from kithrec.models.blend.signals.collaborative.signal import Collaborative
from kithrec.models.blend.signals.content import Content
from kithrec.models.blend.signals.popularity import Popularity
from kithrec.models.blend.signals.sequence import Sequence
from kithrec.models.blend.signals.spectral import Spectral
from kithrec.models.blend.signals.trend import Trend
from kithrec.models.blend.signals.user_history import UserHistory

#: The first signal retrieves most of the candidates, and applies to every dataset.
SIGNALS: list[type[Signal]] = [
    Collaborative,
    Popularity,
    Spectral,
    Categories,
    UserHistory,
    Content,
    Trend,
    Sequence,
]
