"""Registry of the group aggregation strategies, which turn members' scores into one list.

To add a strategy, write its module and add its name and class path to `STRATEGIES`.
"""

from typing import Any

from kithrec.options import Registry
from kithrec.strategies.base import Strategy

STRATEGIES: Registry[Strategy[Any]] = Registry(
    "strategy",
    Strategy,  # type: ignore[type-abstract]
    {
        "fair": "kithrec.strategies.fair:Fair",
        "acg": "kithrec.strategies.acg:Acg",
        "product": "kithrec.strategies.itemwise:Product",
        "average": "kithrec.strategies.itemwise:Average",
        "least-misery": "kithrec.strategies.itemwise:LeastMisery",
        "borda": "kithrec.strategies.itemwise:Borda",
        "sp-greedy": "kithrec.strategies.coverage:SpGreedy",
        "ef-greedy": "kithrec.strategies.coverage:EfGreedy",
        "gfar": "kithrec.strategies.coverage:Gfar",
        "greedy-lm": "kithrec.strategies.utility:GreedyLm",
        "greedy-var": "kithrec.strategies.utility:GreedyVar",
        "ep-fuzzda": "kithrec.strategies.utility:EpFuzzDa",
        "usrg": "kithrec.strategies.games:Usrg",
        "coagr": "kithrec.strategies.games:CoaGr",
        "nigr": "kithrec.strategies.games:Nigr",
        "gtbt": "kithrec.strategies.gtbt:Gtbt",
    },
)
