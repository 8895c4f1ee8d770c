"""The JSON Schema keywords that the library `jsonschema` checks differently from the standard, or not at all."""

import functools
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import jsonschema
import regress

Keyword = Callable[[Any, Any, Any, Any], Iterator[jsonschema.ValidationError]]

_PYTHON_SYNTAX = r"\(\?P[<=]|^\(\?[aimsux]+\)|(?<!\\)\\[AZ]"
_URI_TEMPLATE = r"(?:[^\s{}]|\{[+#./;?&]?[\w%][\w%.,:*]*\})*"
_DURATION = r"P(?!$)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?!$)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?"


def validator_class(draft: Any) -> Any:
    """`draft`'s validator with the keywords of this module."""
    keywords: dict[str, Keyword] = {"multipleOf": _multiple_of, "pattern": _pattern}
    for name in ("patternProperties", "additionalProperties", "unevaluatedProperties"):
        if name in draft.VALIDATORS:
            keywords[name] = _with_matched_names(name, draft.VALIDATORS[name])
    return jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def format_checker() -> jsonschema.FormatChecker:
    """The formats of the newest draft, for every draft: people write `date` in draft 4 too."""
    checker = jsonschema.FormatChecker(())
    checker.checkers.update(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
    checker.checks("regex", raises=ValueError)(lambda value: not isinstance(value, str) or bool(searcher(value)))
    checker.checks("duration")(functools.partial(_has_form, _DURATION))
    checker.checks("email")(functools.partial(_has_form, r'(?:"[^"]*"|[^@\s]+)@[^@\s]+'))
    checker.checks("uri-template")(functools.partial(_has_form, _URI_TEMPLATE))
    checker.checks("iri")(lambda value: checker.conforms(_as_uri(value), "uri"))
    checker.checks("iri-reference")(lambda value: checker.conforms(_as_uri(value), "uri-reference"))
    return checker


@functools.lru_cache(maxsize=1024)
def searcher(pattern: str) -> Callable[[str], object]:
    """A function that finds an ECMAScript pattern in a text. Raises ValueError if the pattern is not valid."""
    try:
        if re.search(_PYTHON_SYNTAX, pattern):  # pydantic copies a Python pattern into its schema as it is
            return re.compile(pattern).search
        # Unicode mode, which \p{L} needs, forbids needless escapes such as \- and ranges such as [\w-.].
        unescaped = re.sub(r"\\(.)", _as_code_if_punctuation, pattern)
        try:
            return regress.Regex(unescaped, "u").find
        except regress.RegressError:
            return regress.Regex(pattern).find
    except (re.error, regress.RegressError) as error:
        raise ValueError(f"the pattern {pattern!r} is not a regular expression ({error})") from None


def _as_code_if_punctuation(escape: re.Match[str]) -> str:
    character = escape[1]
    return f"\\x{ord(character):02x}" if character.isascii() and not character.isalnum() else escape[0]


def _as_uri(value: Any) -> Any:
    """An IRI is a URI that may have any character beyond ASCII in place of a percent escape."""
    return re.sub(r"[^\x00-\x7f]", "%80", value) if isinstance(value, str) else value


def _has_form(pattern: str, value: Any) -> bool:
    return not isinstance(value, str) or bool(re.fullmatch(pattern, value, re.ASCII))


def _matches(pattern: str, text: str) -> bool:
    return searcher(pattern)(text.encode(errors="replace").decode()) is not None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    if validator.is_type(value, "string") and not _matches(pattern, value):
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _with_matched_names(keyword: str, check: Keyword) -> Keyword:
    """`check` searches for `patternProperties` with Python's `re`, so it gets the names that each pattern matches."""

    def check_by_names(validator: Any, setting: Any, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
        patterns = schema.get("patternProperties")
        if not patterns or not validator.is_type(value, "object"):
            yield from check(validator, setting, value, schema)
            return
        by_names = {}
        for number, (pattern, subschema) in enumerate(patterns.items()):
            names = [rf"\A{re.escape(name)}\Z" for name in value if _matches(pattern, name)]
            by_names[f"(?#{number})(?:{'|'.join(names) or '(?!)'})"] = subschema
        schema = schema | {"patternProperties": by_names}
        for error in check(validator, schema[keyword], value, schema):
            for replacement, pattern in zip(by_names, patterns, strict=True):
                error.message = error.message.replace(repr(replacement), repr(pattern))
            yield error

    return check_by_names


def _multiple_of(validator: Any, unit: float, value: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
    """Compares the numbers as they are written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(unit)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {unit}")
