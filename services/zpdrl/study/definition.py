"""A study's TOML file, read and checked for shape. The learner checks the settings in it."""

import tomllib
from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from zpdrl.errors import InvalidArgumentError, NotFoundError, did_you_mean
from zpdrl.learner.environments.identity import usual_name
from zpdrl.learner.settings.agents import BUILT_IN, settings_class

SHIPPED = Path(__file__).with_name("shipped")

Layer = dict[str, Any]

_KEYS = (
    *("description", "extends", "environments", "cases", "seeds"),
    *("settings", "teacher", "only_in", "arms", "comparisons"),
)
_ARM_KEYS = ("taught", "from_teacher", "same_updates", "environments", "same_rate_as")
_PLAYED_KEYS = ("policy", "episodes", "seed")
_SET_BY_THE_GRID = {
    "env": "List it under `environments`, or give it a case.",
    "seed": "List it under `seeds`.",
    "record": "The study names the teachers that it records.",
}


@dataclass(frozen=True)
class Arm:
    settings: Layer
    taught: bool
    from_teacher: bool
    # Whether an untaught arm makes up for the pretraining and the warm-up that set it apart from a student.
    same_updates: bool
    cases: list[str]
    same_rate_as: str | None


@dataclass(frozen=True)
class Case:
    """An environment, with its students' settings and its teacher's. A teacher with a `policy` is played."""

    env: str
    settings: Layer
    teacher: Layer | None
    groups: list[str]


@dataclass(frozen=True)
class Definition:
    """Each of the file's `environments` is a case of that name."""

    path: Path
    description: str
    seeds: list[int]
    cases: dict[str, Case]
    arms: dict[str, Arm]
    comparisons: dict[str, list[str]]


def locate(name: str, beside: Path = Path()) -> Path:
    """A study's file, or the shipped study of that name."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    if (beside / name).is_file():
        return (beside / name).absolute()
    if name not in shipped:
        raise NotFoundError(
            f"There is no study file {name!r}.{did_you_mean(name, shipped)} The shipped studies are "
            f"{', '.join(shipped)}."
        )
    return shipped[name]


def read_definition(path: Path) -> Definition:
    document = _load(path, [])
    named = _table(document.get("cases", {}), "[cases]")
    listed = document.get("environments")
    environments = [] if named and listed is None else _environments(listed, "`environments`")
    if both := named.keys() & set(environments):
        raise InvalidArgumentError(f"{min(both)} is both under `environments` and a case. Rename the case.")
    tables = _table(document.get("arms", {}), "[arms]")
    if not tables:
        raise InvalidArgumentError("The study has no arm. Add one, as in [arms.baseline].")
    keys = {field.name for agent in _agents(document) for field in fields(settings_class(agent))}
    arms = {name: _arm(name, tables, [*environments, *named], named, keys) for name in tables}
    used = dict.fromkeys([*environments, *(env for arm in arms.values() for env in arm.cases if env not in named)])

    only_in = {usual_name(env): table for env, table in _table(document.get("only_in", {}), "[only_in]").items()}
    if unused := only_in.keys() - set(used):
        raise InvalidArgumentError(
            f"[only_in] has {min(unused)}, where no arm runs. List it under `environments`, or move its tables "
            "to a case."
        )
    cases = {}
    for env in used:
        own = _table(only_in.get(env, {}), f'[only_in."{env}"]', ("settings", "teacher", "groups"))
        cases[env] = _case(own | {"env": env}, f'only_in."{env}"', document, keys)
    for name, table in named.items():
        _require_printable(name, "case")
        own = _table(table, f'[cases."{name}"]', ("env", "settings", "teacher", "groups"))
        cases[name] = _case(own, f'cases."{name}"', document, keys)
    seeds = _list(document.get("seeds"), int, "`seeds`", "[1, 2, 3]")
    comparisons = _comparisons(_table(document.get("comparisons", {}), "[comparisons]"), arms)
    return Definition(path, str(document.get("description", "")), seeds, cases, arms, comparisons)


def overriding(settings: Layer) -> Layer:
    """Settings given on the command line, checked like those of a file."""
    if "teacher" in settings:
        raise InvalidArgumentError("--set can't set `teacher`, as it would teach the controls too. Name it in an arm.")
    return _layer(settings, "--set", settings)  # `resolve` names a key that the arms lack


def _load(path: Path, extended_by: list[Path]) -> Layer:
    if path.resolve() in extended_by:
        raise InvalidArgumentError(f"{path} extends itself. Remove its `extends`.")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"{path} is not UTF-8, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidArgumentError(
            f"{path} is not valid TOML: {error}. Text and names with spaces need straight quotes, and pasted "
            "no-break spaces need retyping."
        ) from None
    _table(document, path.name, _KEYS)
    _anchor_code(document, path.parent)
    if "extends" not in document:
        return document
    base = locate(str(document["extends"]), path.parent)
    return _merged(_load(base, [*extended_by, path.resolve()]), document)


def _anchor_code(table: Layer, folder: Path) -> None:
    """The file of a strategy, an agent, a network or a policy lies relative to the study that names it."""
    for key, value in table.items():
        if isinstance(value, dict):
            _anchor_code(value, folder)
        elif key in ("strategy", "agent", "network", "policy") and ".py:" in str(value):
            table[key] = str(folder / str(value))


def _agents(table: Layer) -> set[str]:
    """The built-in ones, and any of the user's own that a study names, whose settings it may therefore set."""
    own = {str(table["agent"])} if ":" in str(table.get("agent", "")) else set()
    return own.union(BUILT_IN, *(_agents(value) for value in table.values() if isinstance(value, dict)))


def _merged(base: Layer, changes: Layer) -> Layer:
    tables = [key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict)]
    return base | changes | {key: _merged(base[key], changes[key]) for key in tables}


def _case(own: Layer, where: str, document: Layer, keys: Collection[str]) -> Case:
    if not isinstance(own.get("env"), str):
        raise InvalidArgumentError(f'[{where}] needs one environment, as in env = "Acrobot-v1".')
    settings = _layer(document.get("settings", {}), "[settings]", keys)
    settings |= _layer(own.get("settings", {}), f"[{where}.settings]", keys)
    teacher = None
    if "policy" in _table(own.get("teacher", {}), f"[{where}.teacher]"):
        teacher = _table(own["teacher"], f"[{where}.teacher], which plays a policy,", _PLAYED_KEYS)
        if type(teacher.get("episodes")) is not int or teacher["episodes"] < 1:
            raise InvalidArgumentError(f"[{where}.teacher] needs a number of episodes to play, as in episodes = 20.")
    elif "teacher" in document or "teacher" in own:
        teacher = _layer(document.get("teacher", {}), "[teacher]", keys, ["seed"])
        teacher |= _layer(own.get("teacher", {}), f"[{where}.teacher]", keys, ["seed"])
    groups = _list(own["groups"], str, f"`groups` of [{where}]", '["held out"]') if "groups" in own else []
    return Case(usual_name(own["env"]), settings, teacher, groups)


def _arm(name: str, tables: Layer, cases: list[str], named: Collection[str], keys: Collection[str]) -> Arm:
    where = f'[arms."{name}"]'
    table = _table(tables[name], where)
    _require_printable(name, "arm")
    model = table.get("same_rate_as")
    if model is not None:
        _require_arm(str(model), tables, f"`same_rate_as` of {where}")
        inherited = _table(tables[model], f'[arms."{model}"]')
        if "same_rate_as" in inherited or table.keys() != {"same_rate_as"}:
            raise InvalidArgumentError(
                f"{where} is a control that copies {model!r} in all but its sync rule. Give it no other key, and "
                "name an arm that is not such a control itself."
            )
        where, table = f'[arms."{model}"]', inherited
    settings = _layer(table, where, keys, _ARM_KEYS)
    for key in ("taught", "from_teacher", "same_updates"):
        if not isinstance(settings.get(key, True), bool):
            raise InvalidArgumentError(f"`{key}` of {where} must be true or false, not {settings[key]!r}.")
    from_teacher = settings.pop("from_teacher", False)
    if from_teacher and (settings.get("taught") or settings.keys() & {"teacher", "start_from"}):
        raise InvalidArgumentError(
            f"{where} trains on, untaught, from its case's teacher. Give it no `taught`, `teacher` or `start_from`."
        )
    taught, same_updates = settings.pop("taught", not from_teacher), settings.pop("same_updates", False)
    if same_updates and taught:
        raise InvalidArgumentError(f"`same_updates` of {where} is for a control. Add taught = false.")
    own = _environments(settings.pop("environments", cases), f"`environments` of {where}", named)
    return Arm(settings, taught, from_teacher, same_updates, own, model)


def _require_printable(name: str, kind: str) -> None:
    if not name.strip() or not name.isprintable():
        raise InvalidArgumentError(f"The {kind} {name!r} needs a name of printable characters.")


def _comparisons(tables: Layer, arms: dict[str, Arm]) -> dict[str, list[str]]:
    """The arms that share a figure. Those that the file leaves out go together where their cases agree."""
    comparisons = {}
    for title, names in tables.items():
        where = f"The comparison {title!r}"
        comparisons[title] = _list(names, str, where, '["one arm", "another"]')
        for name in names:
            _require_arm(name, arms, where)
        if not set.intersection(*(set(arms[name].cases) for name in names)):
            raise InvalidArgumentError(f"{where} has no environment where all its arms run. Split it.")
    rest = {name: arm for name, arm in arms.items() if not any(name in names for names in tables.values())}
    alike = len({frozenset(arm.cases) for arm in rest.values()}) == 1
    for name, arm in rest.items():
        title = ("Other arms" if tables else "All arms") + ("" if alike else f" in {', '.join(arm.cases)}")
        comparisons[title] = [*comparisons.get(title, []), name]
    return comparisons


def _require_arm(name: str, arms: Collection[str], where: str) -> None:
    if name not in arms:
        raise InvalidArgumentError(f"{where} names {name!r}, which is no arm.{did_you_mean(name, arms)}")


def _environments(value: object, where: str, cases: Collection[str] = ()) -> list[str]:
    names = _list(value, str, where, '["Acrobot-v1", "ALE/Pong-v5"]')
    ids = [name if name in cases else usual_name(name) for name in names]
    return _list(ids, str, where, "")


def _layer(value: object, where: str, keys: Collection[str], also: Collection[str] = ()) -> Layer:
    layer = {key.replace("-", "_"): setting for key, setting in _table(value, where).items()}
    for key, setting in layer.items():
        if key in _SET_BY_THE_GRID and key not in also:
            raise InvalidArgumentError(f"{where} can't set `{key}`. {_SET_BY_THE_GRID[key]}")
        if isinstance(setting, dict | list) and key not in ("environments", "allow_different", "env_args", "wrappers"):
            raise InvalidArgumentError(
                f"`{key}` of {where} must be one value. Give each value an arm, and quote a name that has a dot."
            )
        if key == "teacher" and not isinstance(setting, str):
            raise InvalidArgumentError(f"`teacher` of {where} must be a name. For no teacher, write taught = false.")
    return _table(layer, where, [*keys, *also])


def _table(value: object, where: str, known: Collection[str] | None = None) -> Layer:
    if not isinstance(value, dict):
        raise InvalidArgumentError(f"{where} must be a table, not {value!r:.60}.")
    for key in value:
        if known is not None and key not in known:
            hint = did_you_mean(key, known) or " See docs/studies.md for the keys."
            raise InvalidArgumentError(f"{where} has the unknown key {key!r}.{hint}")
    return value


def _list(value: object, kind: type, where: str, example: str) -> list[Any]:
    if not isinstance(value, list) or not value or any(type(item) is not kind for item in value):
        found = "missing" if value is None else f"{value!r:.60}"
        raise InvalidArgumentError(f"{where} must be a list such as {example}. It is {found}.")
    if repeated := [item for item in value if value.count(item) > 1]:
        raise InvalidArgumentError(f"{where} lists {repeated[0]!r} twice. Remove one.")
    return value
