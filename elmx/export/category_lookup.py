"""Match text to categories in formats that lack the vocabulary's own matching.

A lookup has two steps: a table of exact spellings, and for any other text, patterns that ignore case and
spacing. After the categories' indices come that of an unseen value, and then that of a missing one.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from elmx.preprocessing import CategoricalEncoder
from elmx.preprocessing.categorical_encoding import UNSEEN_INDEX

MAX_PATTERN_COUNT = 1000  # of one input: a regular expression has a limited size
_SPACE = r"[\s\p{Z}]"


class CategoryLookup(NamedTuple):
    spellings: dict[str, int]
    patterns: dict[str, int]
    """Regular expressions in the syntax of RE2, no two of which match the same text."""
    unseen_index: int


def create_category_lookup(encoder: CategoricalEncoder, missing_tokens: Sequence[str]) -> CategoryLookup:
    vocabulary, unseen_index = encoder.vocabulary, len(encoder.vocabulary)
    tokens = {token.lower() for token in ["", *missing_tokens]}
    originals = ["", *missing_tokens, *map(str, vocabulary.values), *vocabulary.variants]
    indices = {
        spelling: unseen_index + 1 if spelling.strip().lower() in tokens else vocabulary.find_index(spelling)
        for text in originals
        for spelling in _list_spellings(text)
    }
    spellings = {spelling: index for spelling, index in indices.items() if index != UNSEEN_INDEX}

    # Where case distinguishes two categories, as with the grades a and A, their patterns keep it.
    normalized = {" ".join(text.split()): spellings[text] for text in originals if text in spellings}
    meaning_counts = Counter(
        word for word, _ in {(text.lower(), index) for text, index in normalized.items()}
    )
    patterns = {
        _create_pattern(text, ignores_case=meaning_counts[text.lower()] == 1): index
        for text, index in normalized.items()
        if not MAX_PATTERN_COUNT <= index < unseen_index
    }
    return CategoryLookup(spellings, patterns, unseen_index)


def _list_spellings(text: str) -> list[str]:
    normalized = " ".join(text.split())
    cases = [text, normalized, normalized.lower(), normalized.upper(), normalized.title()]
    spellings = [*cases, f"{normalized}.0"] if normalized else cases
    return spellings + [unicodedata.normalize(form, each) for each in cases for form in ("NFC", "NFD")]


def _create_pattern(text: str, ignores_case: bool) -> str:
    words = f"{_SPACE}+".join(map(re.escape, (text.lower() if ignores_case else text).split()))
    return f"(?i:{words})" if ignores_case else words


def join_patterns(patterns: Sequence[str]) -> str:
    """Return one expression that matches any of `patterns`, with spaces around it."""
    return f"{_SPACE}*(?:{'|'.join(patterns)}){_SPACE}*"
