"""The same true episodes, logged in every convention and saved in every format, make the same teacher."""

import math
from functools import cache
from itertools import count, pairwise, product

import gymnasium as gym
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from minari.data_collector import EpisodeBuffer

from tests.adapters.data.datasets import read_all, scores
from zpdrl.adapters.data import import_teacher, rows
from zpdrl.errors import InvalidArgumentError

# Short limits make every kind of ending common. Blackjack has none, and most of its games last one step.
LIMITS = {"CartPole-v1": 16, "FrozenLake-v1": 7, "Pendulum-v1": 12, "Blackjack-v1": None}
SEEDS = range(2)
NAMES = ("obs", "action", "reward", "next_obs", "terminated", "truncated")


def make(game):
    return gym.make(game, max_episode_steps=LIMITS[game])


@cache
def played(game, seed):
    """Whole episodes with each ending that the game has, and then an unfinished one."""
    env, episodes, endings = make(game), [], set()
    env.action_space.seed(seed)
    wanted = {"Pendulum-v1": 1, "Blackjack-v1": 1}.get(game, 3)
    while True:
        obs, steps = env.reset(seed=None if episodes else seed)[0], []
        while not steps or not any(steps[-1][-2:]):
            action = env.action_space.sample()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            steps.append((obs, action, float(reward), next_obs, bool(terminated), truncated))
            obs = next_obs
        if len(episodes) >= 20 and len(endings) == wanted and len(steps) > 2:
            episodes.append(steps[:2])
            return [dict(zip(NAMES, map(np.array, zip(*each, strict=True)), strict=True)) for each in episodes]
        episodes.append(steps)
        endings.add(steps[-1][-2:])


def flat(episodes):
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


def renamed(log, **names):
    return {names.get(name, name): array for name, array in log.items() if names.get(name, name)}


def starts(episodes):
    return np.cumsum([0, *(len(episode["reward"]) for episode in episodes[:-1])])


def ids(episodes):
    return np.repeat(np.arange(len(episodes)), [len(episode["reward"]) for episode in episodes])


def with_last_obs(episode):
    return renamed(episode, next_obs=None) | {"obs": np.concatenate([episode["obs"], episode["next_obs"][-1:]])}


def one_flag(log, name="dones"):
    return renamed(log, terminated=None, truncated=None) | {name: log["terminated"] | log["truncated"]}


def late(log, *flags):
    return log | {flag: np.roll(log[flag], 1) for flag in flags}


def some_timeouts_missing(episodes):
    log = flat(episodes)
    log["truncated"][np.flatnonzero(log["truncated"])[::2]] = False
    return log


def with_dummy_rows(episodes):
    """As a next-step autoreset logs them. Each comes before an episode."""
    dummies = [
        {"obs": before["next_obs"][-1:], "action": after["action"][-1:], "reward": [0.0], "next_obs": after["obs"][:1]}
        | {"terminated": [False], "truncated": [False]}
        for before, after in pairwise(episodes)
    ]
    return [episodes[0], *(flat(pair) for pair in zip(dummies, episodes[1:], strict=True))]


def resets_in_next_obs(episodes):
    log = flat(episodes)
    return log | {"next_obs": np.concatenate([log["obs"][1:], log["next_obs"][-1:]])}


def with_goal_flags(episodes):
    """Of a game with no terminal state: on from some step to the end, or for a while."""
    spans = [slice(4, None), slice(2, 7), slice(0, 0)]
    flagged = [episode | {"terminated": episode["terminated"].copy()} for episode in episodes]
    for number, episode in enumerate(flagged[:-1]):
        episode["terminated"][spans[number % 3]] = True
    return flagged


# Each makes one table, and says what it loses: "ending" is whether a time limit was also a terminal state, "last" is
# the last observation of every episode, and "ended" that of those that ended.
TABLES = {
    "two flags": (flat, ""),
    "D4RL's names": (lambda e: renamed(flat(e), obs="observations", terminated="terminals", truncated="timeouts"), ""),
    "one flag": (lambda e: one_flag(flat(e)), "ending"),
    "one flag named terminals": (lambda e: one_flag(flat(e), "terminals"), "ending"),
    "both set": (lambda e: one_flag(flat(e), "terminals") | {"timeouts": flat(e)["truncated"]}, "ending"),
    "terminated and done": (lambda e: one_flag(flat(e), "done") | {"terminated": flat(e)["terminated"]}, ""),
    "no timeouts": (lambda e: renamed(flat(e), terminated="terminals", truncated=None), ""),
    "some timeouts missing": (some_timeouts_missing, ""),
    "timeouts late": (lambda e: late(flat(e), "truncated"), ""),
    "both late": (lambda e: late(flat(e), "terminated", "truncated"), ""),
    "one flag late": (lambda e: late(one_flag(flat(e)), "dones"), "ending"),
    "dummy rows": (lambda e: flat(with_dummy_rows(e)), ""),
    "dummy rows and one flag": (lambda e: one_flag(flat(with_dummy_rows(e))), "ending"),
    "dummy rows and no timeouts": (lambda e: renamed(flat(with_dummy_rows(e)), truncated=None), ""),
    "dummy rows and ids": (lambda e: flat(with_dummy_rows(e)) | {"episode": ids(with_dummy_rows(e))}, ""),
    "resets in next_obs": (resets_in_next_obs, "ended"),
    "ids": (lambda e: flat(e) | {"episode_id": ids(e)}, ""),
    "ids and late flags": (lambda e: late(flat(e), "terminated", "truncated") | {"episode_id": ids(e)}, ""),
    "ids alone": (lambda e: renamed(flat(e), terminated=None, truncated=None) | {"episode": ids(e)}, "ending"),
    "episode_starts": (
        lambda e: renamed(flat(e), terminated=None, truncated=None) | {"episode_starts": np.diff(ids(e), prepend=-1)},
        "ending",
    ),
    "goal flags": (lambda e: flat(with_goal_flags(e)), ""),
    "goal flags and ids": (lambda e: one_flag(flat(with_goal_flags(e))) | {"episode": ids(e)}, ""),
}
# Blackjack has no limit, its first step often pays nothing, and a new hand looks like any other.
AMBIGUOUS = {("Blackjack-v1", name): "dummy steps" for name in TABLES if "dummy" in name}
AMBIGUOUS |= {("Blackjack-v1", name): "one row late" for name in ("both late", "one flag late")}


def as_npz(log, folder):
    np.savez(folder / "log.npz", **log)
    return folder / "log.npz"


def as_hdf5(log, folder):
    with h5py.File(folder / "log.hdf5", "w") as file:
        file.update(log)
    return folder / "log.hdf5"


def as_frame(log, folder):
    """Flags and actions as floats, and a list in each cell of a vector."""
    return pd.DataFrame({name: array.astype(float).tolist() for name, array in log.items()})


def as_imitation(episodes, folder):
    log = renamed(flat([with_last_obs(each) for each in episodes]), action="acts", reward="rews")
    own = {"indices": starts(episodes)[1:], "terminal": np.arange(len(episodes)) < len(episodes) - 1}
    return as_npz(renamed(log, terminated=None, truncated=None) | own | {"infos": np.array([{}])}, folder)


def as_robomimic(episodes, folder):
    with h5py.File(folder / "demos.hdf5", "w") as file:
        for number, episode in enumerate(episodes):
            named = renamed(one_flag(episode), action="actions", reward="rewards")
            file.create_group(f"data/demo_{number}").update(named | {"dones": named["dones"].astype(int)})
    return folder / "demos.hdf5"


def as_minari(game, episodes, data_format):
    def obs(episode):
        values = with_last_obs(episode)["obs"]
        return tuple(values.T) if game == "Blackjack-v1" else values

    names = {"actions": "action", "rewards": "reward", "terminations": "terminated", "truncations": "truncated"}
    buffers = [EpisodeBuffer(observations=obs(each), **{key: each[names[key]] for key in names}) for each in episodes]
    minari.create_dataset_from_buffers(f"{data_format}-v0", buffers, env=make(game), data_format=data_format)
    return f"{data_format}-v0"


def expected(game, episodes, lost):
    """The steps and scores, worked out episode by episode."""
    kept, totals = [], []
    for true in episodes:
        episode = {name: array.copy() for name, array in true.items()}
        if "ending" in lost:
            episode["terminated"] &= ~episode["truncated"]
        ended = episode["terminated"][-1] or episode["truncated"][-1]
        if "last" in lost or ("ended" in lost and ended):
            episode["next_obs"][-1] = episode["obs"][-1]
            if not episode["terminated"][-1]:
                episode = {name: array[1:] if name == "truncated" else array[:-1] for name, array in episode.items()}
        kept.append(episode | {"first": np.arange(len(episode["reward"])) == 0})
        totals += [math.fsum(true["reward"])] * int(ended)
    steps = flat(kept)
    if game == "Blackjack-v1":
        space = make(game).observation_space
        steps |= {name: np.array([gym.spaces.flatten(space, row) for row in steps[name]]) for name in NAMES[0:4:3]}
    return steps, totals


@pytest.fixture
def check(registry, monkeypatch):
    monkeypatch.setattr(rows, "_PIECE_ROWS", 37)  # So that some ends fall on the border of a piece.
    names = (f"teacher-{number}" for number in count())

    def run(label, source, game, episodes, lost):
        name = next(names)
        import_teacher(registry, source, name, env=game, time_limit=LIMITS[game] or 0, snapshot_every=9999)
        (steps, totals), found = expected(game, episodes, lost), read_all(registry, name)
        for column, values in steps.items():
            np.testing.assert_array_equal(found[column], values, err_msg=f"{label}: {column}")
        assert scores(registry, name) == pytest.approx(totals), label

    return run


@pytest.mark.parametrize(("game", "seed"), list(product(LIMITS, SEEDS)))
def test_every_convention_of_one_table(check, tmp_path, game, seed):
    episodes, containers = played(game, seed), [as_npz, as_hdf5, as_frame]
    for number, (name, has_next_obs) in enumerate(product(TABLES, [True, False])):
        log, lost = TABLES[name][0](episodes), TABLES[name][1] + ("" if has_next_obs else " last")
        if "goal" in name and game != "Pendulum-v1":
            continue
        source = containers[(number + seed) % 3](log if has_next_obs else renamed(log, next_obs=None), tmp_path)
        try:
            check(f"{name}, next_obs={has_next_obs}", source, game, episodes, lost)
        except InvalidArgumentError as error:
            if has_next_obs or (game, name) not in AMBIGUOUS or AMBIGUOUS[game, name] not in str(error):
                raise AssertionError(f"{name}, next_obs={has_next_obs}: {error}") from error


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for authors and descriptions.
@pytest.mark.parametrize(("game", "seed"), list(product(LIMITS, SEEDS)))
def test_every_format_of_episodes(check, tmp_path, monkeypatch, game, seed):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    true = played(game, seed)
    episodes = with_goal_flags(true) if game == "Pendulum-v1" else true
    check("minari", as_minari(game, episodes, "hdf5"), game, true, "")
    check("minari's arrow", as_minari(game, episodes, "arrow"), game, true, "")
    check("imitation", as_imitation(true, tmp_path), game, true, "ending")
    check("robomimic", as_robomimic(episodes[:-1], tmp_path), game, true[:-1], "ending")
    check("generator", iter(episodes), game, true, "")
    check("T + 1 observations", map(with_last_obs, episodes), game, true, "")
    check("T + 1 observations in a row", flat([with_last_obs(each) for each in true]), game, true, "")
    check("T observations", (renamed(each, next_obs=None) for each in episodes), game, true, "last")
    unflagged = (renamed(each, terminated=None, truncated=None) for each in true[:-1])
    check("no flags", unflagged, game, true[:-1], "ending")
    as_lists = ({name: array.tolist() for name, array in one_flag(each).items()} for each in true)
    check("lists", as_lists, game, true, "ending")


@pytest.mark.parametrize("name", ["both late", "one flag late", "dummy rows", "dummy rows and one flag"])
def test_the_observations_show_where_a_few_episodes_end(check, name):
    """Only the last step pays and no episode meets the limit, so neither rewards nor lengths can tell."""
    *whole, unfinished = played("CartPole-v1", 0)
    episodes = [*[each for each in whole if not each["truncated"][-1]][:3], unfinished]
    episodes = [each | {"reward": each["terminated"].astype(float)} for each in episodes]
    check(name, renamed(TABLES[name][0](episodes), next_obs=None), "CartPole-v1", episodes, "last")


@pytest.mark.parametrize("name", ["one flag", "no timeouts", "one flag late", "dummy rows and one flag"])
@pytest.mark.parametrize("game", ["CartPole-v1", "Pendulum-v1"])
def test_a_limit_below_the_ids_is_asked_for(registry, game, name):
    log = renamed(TABLES[name][0](played(game, 0)), next_obs=None)
    with pytest.raises(InvalidArgumentError, match=f" {LIMITS[game]} steps, but no flag .* own limit"):
        import_teacher(registry, log, "demos", env=game)


def test_a_policy_that_always_plays_alike_shows_no_limit(registry):
    walk = {"obs": [0, 4, 8, 9, 13, 14], "action": [1, 1, 2, 1, 2, 2], "reward": [0] * 5 + [1], "done": [0] * 5 + [1]}
    import_teacher(registry, flat([walk] * 9), "demos", env="FrozenLake-v1")
    assert read_all(registry, "demos")["terminated"].sum() == 9
