"""A file in a legacy encoding gives the right text or a refusal."""

import io

import pytest

from prefect_hpo.core.errors import InputError
from prefect_hpo.data.tables.encoding import find_encoding


def stream(words, encoding):
    rows = [f"{at},{word}\n" for at, word in enumerate(["Basel"] * 50 + words.split())]
    return io.BytesIO("".join(rows).encode(encoding))


@pytest.mark.parametrize(
    "words",
    [
        "Zürich",
        "Temperature(°C) µg/m³",
        "5€ £12",
        "Müller Köln Straße ÄRGER",
        "Genève Besançon forêt à Orléans",
        "España Málaga Cádiz León",
        "São Paulo Conceição",
        "Malmö Västerås",
        "København Ålborg Næstved",
    ],
)
def test_western_text_needs_no_setting(words):
    assert find_encoding(stream(words, "cp1252")) == "cp1252"


@pytest.mark.parametrize(
    ("words", "encodings"),
    [
        ("Łódź Gdańsk Michał", "cp1250 iso8859-2 cp852"),
        ("Plzeň Dvořák Třebíč Győr Timişoara Bacău", "cp1250 iso8859-2"),
        ("Москва Да м", "cp1251 koi8-r cp866"),
        ("Αθήνα", "cp1253"),
        ("İzmir Muğla Eskişehir Ayd\u0131n", "cp1254"),
        ("Rīga Cēsis", "cp1257"),
        ("Zürich Köln Genève España París café", "mac-roman cp850"),
        ("東京 男", "shift_jis euc_jp"),
        ("北京 男", "gbk big5"),
    ],
)
def test_even_one_word_in_another_encoding_is_refused(words, encodings):
    for encoding in encodings.split():
        for some in [words, *words.split()]:
            with pytest.raises(InputError, match=r"data\.read\.encoding"):
                find_encoding(stream(some, encoding))


@pytest.mark.parametrize(
    ("words", "encoding", "usual"),
    [
        ("Москва", "cp1251", "cp1251"),
        ("Москва", "utf-8", "cp1251"),
        ("Zürich", "cp1252", "cp1251"),
        ("Plzeň", "cp1250", "cp1250"),
        ("Genève", "cp1252", "cp1252"),
        ("Basel", "utf-16-le", "utf-16-le"),
        ("Basel", "utf-8", "utf-16-le"),
    ],
)
def test_the_usual_encoding_only_breaks_a_tie(words, encoding, usual):
    assert find_encoding(stream(words, encoding), usual) == encoding
