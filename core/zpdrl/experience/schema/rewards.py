"""Whether a recording's rewards and scores mean anything. Demonstrations may have neither, and then both are 0."""

from collections.abc import Mapping

NONE = "none"


def has_rewards(preprocessing: Mapping[str, str]) -> bool:
    return preprocessing.get("reward") != NONE


def has_scores(preprocessing: Mapping[str, str]) -> bool:
    return preprocessing.get("score") != NONE
