"""`$ARGUMENTS` and its relatives in commands and skills. Words count from 0, as in Claude Code."""

import re

_NAMED = r"\$ARGUMENTS(?:\[\d+\])?"
_NAMED_OR_NUMBERED = rf"{_NAMED}|\$\d+\b(?![.,]\d)"


def expand_command(template: str, arguments: str) -> str:
    """Fill in the placeholders. If a word has none, all the arguments follow the text, so that nothing is lost."""
    used = set(re.findall(_NAMED_OR_NUMBERED, template))
    if "$ARGUMENTS" in used:  # then a $1 is more likely awk's, or a price
        return expand_skill(template, arguments)
    values: dict[str, str] = {}
    is_complete = True
    for index, word in enumerate(_words(arguments)):
        placeholders = (f"${index}", f"$ARGUMENTS[{index}]")
        values |= dict.fromkeys(placeholders, word)
        is_complete &= not used.isdisjoint(placeholders)
    text = re.sub(_NAMED_OR_NUMBERED, lambda found: values.get(found[0], found[0]), template)
    return text if is_complete else f"{text}\n\n{arguments}".strip()


def expand_skill(template: str, arguments: str) -> str:
    """Fill in `$ARGUMENTS` and `$ARGUMENTS[0]`. A `$1` stays, because skills are full of shell scripts."""
    values = {f"$ARGUMENTS[{index}]": word for index, word in enumerate(_words(arguments))}
    values["$ARGUMENTS"] = arguments
    return re.sub(_NAMED, lambda found: values.get(found[0], found[0]), template)


def _words(arguments: str) -> list[str]:
    """Quotes make one word of several."""
    return ["".join(parts) for parts in re.findall(r""""([^"]*)"|'([^']*)'|(\S+)""", arguments)]
