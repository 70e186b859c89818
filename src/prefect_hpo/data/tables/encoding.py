"""The encoding of a file that names none: Unicode, or Windows-1252 where that is clear."""

import codecs
import re
from functools import partial
from typing import IO

from prefect_hpo.core.errors import InputError

ADVICE = "Set data.read.encoding, or save it as UTF-8 CSV, Parquet, JSON Lines or Excel."
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
LEGACY = [
    *(f"cp{page}" for page in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257, 850, 852, 866)),
    *("iso8859_2", "koi8_r", "mac_roman", "cp932", "gb18030", "big5hkscs", "cp949", "euc_jis_2004"),
]
RIVAL_CONFIDENCE = 0.9
BLOCK_BYTES = 2**20
ENOUGH_WORDS = 1000
# Currencies and units, such as °C, which are in no language.
_SIGN = re.compile(rb"(?<!\S)(?:[\x80\xa3]|\xb0[CF]?|\xb5[gm]|k?m[\xb2\xb3])(?!\S)")
_ODD_WORD = re.compile(rb"(?<![A-Za-z])[A-Za-z]*[\x80-\xff][A-Za-z\x80-\xff]*")


def find_encoding(stream: IO[bytes], usual: str | None = None) -> str:
    """The stream's encoding. `usual` is taken unless the bytes are plainly in another."""
    start = stream.read(4)
    for mark, encoding in MARKS.items():
        if start.startswith(mark):
            return encoding
    if b"\0" in start and usual and usual.startswith(("utf-16", "utf-32")):
        return usual
    words = _odd_words(stream)
    if b"\0" not in start and words.decode(errors="ignore").encode() == words:
        return "utf-8"
    if b"\0" not in start and _is_western(words):
        return "cp1252"
    if usual and not usual.startswith("utf"):
        return usual
    raise InputError(f"it is not UTF-8, and may be in any of several encodings. {ADVICE}")


def _odd_words(stream: IO[bytes]) -> bytes:
    """The first words with a byte beyond ASCII. Among all the others, a few would not count."""
    words: dict[bytes, None] = {}
    stream.seek(0)
    for block in iter(partial(stream.read, BLOCK_BYTES), b""):
        block += stream.readline(BLOCK_BYTES)
        words |= dict.fromkeys([] if block.isascii() else _ODD_WORD.findall(block))
        if len(words) >= ENOUGH_WORDS:
            break
    return b" ".join(words)


def _is_western(words: bytes) -> bool:
    """Whether every encoding that chardet finds likely gives the text that Windows-1252 does."""
    from chardet import detect_all

    if not (words := _SIGN.sub(b"", words).strip()):
        return True
    guesses = detect_all(words, ignore_threshold=True, include_encodings=LEGACY)
    least = RIVAL_CONFIDENCE * guesses[0]["confidence"]
    likely = ["cp1252", *(each["encoding"] for each in guesses if each["confidence"] >= least)]
    is_latin = re.search(rb"[A-Za-z]{2}", words) is not None
    return is_latin and len({words.decode(each or "ascii", "replace") for each in likely}) == 1
