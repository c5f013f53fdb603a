"""Definitions of the metrics, as displayed in a report."""

from collections.abc import Iterable

_DEFINITIONS = {
    "ndcg": "How near the top of the list a person's held-out items are, from 0 if none is listed "
    "to 1 for the best possible order.",
    "err": "Expected reciprocal rank: 1 over the position at which a reader would stop, if better "
    "rated items are likelier to stop them.",
    "recall": "The share of a person's held-out items that are listed.",
    "precision": "The share of the list's slots that hold one of the person's held-out items.",
    "map": "Mean average precision: the precision at each hit, summed, over the most possible.",
    "mrr": "Mean reciprocal rank: 1 over the position of the first hit, or 0 without one.",
    "hr": "Hit rate: the share of people whose list holds at least one of their held-out items.",
    "arhr": "Average reciprocal hit rank, which is the same as MRR.",
    "dfh": "Discounted first hit: 1 / log2(1 + the position of the first hit).",
    "everyone_served": "The share of groups in which every member has a hit.",
    "zrecall": "The share of a group's members who have no hit. Lower is better.",
    "jain_recall": "Jain's index of the members' recall: 1 if all fare alike, and lower if not.",
    **{
        f"{kind}_{name}": f"{template.format(display_name)}."
        for name, display_name in (("recall", "recall"), ("ndcg", "NDCG"), ("dfh", "DFH"))
        for kind, template in (
            ("min", "The {} of the member who fares worst"),
            ("minmax", "The lowest {} in a group over the highest"),
        )
    },
    "proportionality": "The share of members for whom a listed item is in their own top tenth, by "
    "the model's scores.",
    "envy_freeness": "The share of members who, by the model's scores, are in the tenth of the "
    "group that is keenest on some listed item.",
    "coverage": "The share of the catalogue that appears in any list.",
    "novelty": "How little known the listed items are, in bits. Each bit halves the share of "
    "people who have had the item.",
    "variety": "How unlike each other the items of one list are, from 0 if the same people have "
    "had them all to 1 if nobody has had two.",
}
INTRODUCTION = (
    "Held-out items are hidden from the systems, and a hit is one that a list holds. A name that "
    "ends in @10 is measured on lists of 10. Higher is better unless it says otherwise."
)


def get_definition(metric: str) -> str:
    """Return the definition of `metric`, which may have a cut-off suffix such as `@10`."""
    return _DEFINITIONS[metric.partition("@")[0]]


def collect_definitions(columns: Iterable[str]) -> dict[str, str]:
    """Return the definition of each metric among `columns`, keyed by its base name."""
    return {name.partition("@")[0]: get_definition(name) for name in columns if "@" in name}
