"""Refuses an option that is given two values, where the parser would drop the first in silence."""

from copy import copy
from typing import Any

from typer.core import TyperGroup, TyperOption

from zpdrl.errors import InvalidArgumentError


class RefusingRepeats(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, words = super().resolve_command(ctx, args)
        if command and not isinstance(command, TyperGroup):
            _refuse_repeats(command, command.context_class(command, ctx, name), words)
        return name, command, words


def _refuse_repeats(command: Any, ctx: Any, words: list[str]) -> None:
    """Parses the words once more, as if every option could be repeated."""
    collecting = copy(command)
    collecting.params = [copy(each) for each in command.params]
    options = [each for each in collecting.params if isinstance(each, TyperOption) and not each.multiple]
    single = [each for each in options if not each.is_flag or each.secondary_opts]
    for option in single:
        option.multiple = True
    ctx.resilient_parsing = True  # Any other mistake is for the real parser to name.
    given = collecting.make_parser(ctx).parse_args(list(words))[0]
    for option in single:
        values = given.get(option.name)
        if isinstance(values, list) and len(set(values)) > 1:
            if option.is_flag:
                raise InvalidArgumentError(f"{option.opts[0]} and {option.secondary_opts[0]} are opposites. Give one.")
            listing = " and ".join(map(repr, dict.fromkeys(values)))
            raise InvalidArgumentError(f"{option.opts[0]} takes one value, and was given {listing}. Give one of them.")
