"""Registry of the models, which score items for users.

To add a model, write its module and add its name and class path to `MODELS`.
"""

from typing import Any

from kithrec.models.base import Model
from kithrec.options import Registry

MODELS: Registry[Model[Any]] = Registry(
    "model",
    Model,  # type: ignore[type-abstract]
    {
        "blend": "kithrec.models.blend.model:Blend",
        "als": "kithrec.models.factor.als:Als",
        "ease": "kithrec.models.baselines.item_to_item:Ease",
        "item-knn": "kithrec.models.baselines.item_to_item:ItemKnn",
        "listso": "kithrec.models.factor.listso.model:ListSo",
        "pfgr": "kithrec.models.topic.pfgr.model:Pfgr",
        "popular": "kithrec.models.baselines.popular:Popular",
        "trending": "kithrec.models.baselines.trending:Trending",
        "bias": "kithrec.models.baselines.bias:Bias",
        "random": "kithrec.models.baselines.random:Random",
        "sorec": "kithrec.models.factor.listso_baselines:SoRec",
        "bpmf": "kithrec.models.factor.bpmf:Bpmf",
        "listrank-mf": "kithrec.models.factor.listso_baselines:ListRankMf",
        "listpmf": "kithrec.models.factor.listso_baselines:ListPmf",
        "com": "kithrec.models.topic.com.model:Com",
        "crowdrec": "kithrec.models.topic.com.model:CrowdRec",
    },
)
