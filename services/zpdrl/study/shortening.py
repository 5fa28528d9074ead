"""Cuts a run down to a few steps, to rehearse a study."""

from zpdrl.learner.settings import Settings, resolve
from zpdrl.study.definition import Layer
from zpdrl.teaching.sync import SyncRule


def shortened(layer: Layer, steps: int) -> Settings:
    """A run of `steps`. Whatever lasts over a quarter of it is cut to that, so that every part still happens."""
    full, quarter = resolve(layer), max(steps // 4, 1)
    sync = SyncRule.parse(full.sync)
    cuts: Layer = {key: min(getattr(full, key), quarter) for key in ("warmup", "pretrain", "eval_steps")}
    cuts["eval_every"] = min(full.phase_every, quarter)
    if not getattr(full, "target_rate", 0):  # which a sync rule would replace
        cuts["sync"] = str(SyncRule(sync.name, min(sync.period, quarter)))
    longest = max(quarter // full.lanes, 1)
    if not 0 < episode_limit(full) <= longest:
        cuts["max_episode_steps"] = longest
    return resolve(layer | cuts | {"steps": steps})


def episode_limit(settings: Settings) -> int:
    """The most steps that an episode can have, or 0 if nothing limits it."""
    return settings.max_episode_steps or settings.identity.time_limit
