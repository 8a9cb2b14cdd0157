"""The names of the months, in the languages that price files come in."""

import re
from functools import cache

from babel import Locale

from sbi_abm.data.headings import words

LANGUAGES = (
    "en af ar az bg ca cs da de el es et fi fr he hr hu id is it lt lv ms nb nl pl pt ro ru sk sl sq sr sv tr uk"
)


@cache
def _names(language: str) -> dict[str, int]:
    forms = [context[width] for context in Locale(language).months.values() for width in ("wide", "abbreviated")]
    return {words(name).split()[-1]: month for form in forms for month, name in form.items()}


def _month(word: str, language: str) -> int | None:
    """The one month that the word names, begins, or abbreviates as Mrz does März."""
    for pattern in (f"{word}$", word, ".*".join(word)):
        if len(found := {month for name, month in _names(language).items() if re.match(pattern, name)}) == 1:
            return found.pop()
    return None


@cache
def is_month(word: str) -> bool:
    return any(name.startswith(word) for language in LANGUAGES.split() for name in _names(language))


def month_numbers(names: set[str]) -> dict[str, int]:
    """By the languages that know the most of the names, where they agree: listopad is October or November."""
    readings = []
    for language in LANGUAGES.split():
        readings.append({name: month for name in names if (month := _month(name, language))})
        if len(readings[0]) == len(names):  # all English, and no other language need be loaded
            break
    best = [reading for reading in readings if len(reading) == max(map(len, readings))]
    return {name: month for name, month in best[0].items() if all(other.get(name, month) == month for other in best)}
