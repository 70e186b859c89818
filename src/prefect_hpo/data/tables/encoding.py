"""The encoding of a file that names none: Unicode, or Windows-1252 where nothing else fits as well.

Statistical detectors take a few Czech or Turkish letters for Western ones, and cannot tell Zürich
from a Cyrillic spelling of it. So the file's words are checked against alphabets.
"""

import codecs
import re
from collections.abc import Collection, Iterator
from enum import IntEnum
from typing import IO

from prefect_hpo.core.errors import InputError

ADVICE = "Set data.read.encoding, or save it as UTF-8 CSV, Parquet, JSON Lines or Excel."
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
WESTERN = "ß àâæçèêëîïôœùûÿ áíñóú àçèíïòóú áàâãçêíóôõú àèìòù åæø áðíóúýþæ"
CENTRAL = "ąćęłńóśźż áčďěíňóřšťúůýž áčďíľňóôšťúýž áíóőúű čćđšž ăâîşţ"
ALPHABETS = {
    **dict.fromkeys(["cp1252", "mac-roman", "cp850"], WESTERN),
    **dict.fromkeys(["cp1250", "iso8859-2", "cp852"], CENTRAL),
    "cp1254": "âçğıİîşû",
    "cp1257": "ąčęėįšųūž āčēģīķļņšūž",
}
LETTERS_OF_ANY_LANGUAGE = "äöüé"
ONE_LETTER_WORDS = ("", *"àáåèéíó")
SIGN = re.compile(
    "\xa0?(?:[€£°µ±§©®™\u00d7\u2013—•…¼½¾“”\u2019«»ºª²]?|[°º][CFNSEW]|µ[a-zA-Z]{1,3}"
    "|[µkcdm]?m[²³]|[Nn][°º])\xa0?"
)
AROUND_WORDS = "“”\u2018„«»¿¡®™©€"
BETWEEN_WORDS = re.compile("[\u2019\u00b4\u2013—…\xa0]|(?<=[a-z])(?=[A-Z])")
BLOCK_BYTES = 2**22
MOST_WORDS = 20_000
_ONLY_LETTERS = bytes(code if code > 127 or chr(code).isalpha() else 32 for code in range(256))


class Fit(IntEnum):
    """How well a file's words read in an encoding."""

    NONE = 0
    SEVERAL_LANGUAGES = 1
    ONE_LANGUAGE = 2


def find_encoding(stream: IO[bytes], usual: str | None = None) -> str:
    """The stream's encoding. `usual` is taken unless the bytes are plainly in another."""
    start = stream.read(4)
    for mark, encoding in MARKS.items():
        if start.startswith(mark):
            return encoding
    if b"\0" in start:
        if usual and usual.startswith(("utf-16", "utf-32")):
            return usual
        raise InputError(f"it is binary, or UTF-16 without a byte-order mark. {ADVICE}")
    if _is_utf8(stream):
        return "utf-8"
    words = _odd_words(stream)
    western = _fit(words, "cp1252")
    if usual and not usual.startswith("utf") and _fit(words, usual) >= western:
        return usual
    text = _decoded(words, "cp1252")
    rivals = [each for each in ALPHABETS if _decoded(words, each) != text]
    if not western or any(_fit(words, rival) >= western for rival in rivals):
        raise InputError(f"it is not UTF-8, and may be in any of several encodings. {ADVICE}")
    return "cp1252"


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    while block := stream.read(BLOCK_BYTES):
        yield block + stream.readline(BLOCK_BYTES)


def _is_utf8(stream: IO[bytes]) -> bool:
    try:
        for _ in codecs.iterdecode(_blocks(stream), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _odd_words(stream: IO[bytes]) -> set[bytes]:
    """The words with a byte beyond ASCII, but for signs and units such as € and °C."""
    words: set[bytes] = set()
    for block in _blocks(stream):
        found = set() if block.isascii() else set(block.translate(_ONLY_LETTERS).split())
        words.update(word for word in found if not word.isascii())
        if len(words) > MOST_WORDS:
            break
    return {word for word in words if not SIGN.fullmatch(word.decode("cp1252", "replace"))}


def _decoded(words: Collection[bytes], encoding: str) -> list[str]:
    return [word.decode(encoding, "replace") for word in words]


def _fit(words: Collection[bytes], encoding: str) -> Fit:
    # Short runs of odd bytes are what other scripts look like, whatever letters they would be.
    if words and not any(sum(code < 128 for code in word) > 1 for word in words):
        return Fit.NONE
    spellings = set()
    for word in _decoded(words, encoding):
        parts = [] if SIGN.fullmatch(word) else BETWEEN_WORDS.split(word.strip(AROUND_WORDS))
        if not all(map(_is_shaped_like_a_word, parts)):
            return Fit.NONE
        spellings.add(frozenset(letter for letter in "".join(parts) if not letter.isascii()))
    languages = ALPHABETS.get(encoding, " ".join(ALPHABETS.values())).split()
    lower_case = [letters + LETTERS_OF_ANY_LANGUAGE for letters in languages]
    alphabets = [set(letters + letters.upper()) for letters in lower_case]
    if any(all(each <= alphabet for each in spellings) for alphabet in alphabets):
        return Fit.ONE_LANGUAGE
    if all(any(each <= alphabet for alphabet in alphabets) for each in spellings):
        return Fit.SEVERAL_LANGUAGES
    return Fit.NONE


def _is_shaped_like_a_word(word: str) -> bool:
    if not any(map(str.isascii, word)):
        return word.lower() in ONE_LETTER_WORDS
    return word.islower() or word.istitle() or word.replace("ß", "").isupper()
