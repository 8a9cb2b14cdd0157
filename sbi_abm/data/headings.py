"""What a column's name says it holds."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# Whole words, in lower case and without accents. A name takes the first field that it matches.
FIELDS = {
    "other": "turnover|trades|dividends?|splits?|capital gains|market cap|openint|shrout|prev|previous|umsatz",
    "volume": "volumen?|vol|stucke|wolumen|hacim|成交量|出来高",
    "bar": "open|opening|high|low|erster|eroffnung|otwarcia|ouverture|apertura|abertura|开盘价?|最高价?|最低价?",
    "total return": "total ?returns?(?: ?index)?|tot return index(?: gross dvds)?|dlyret|mthret",
    "market": "[ve]wret[dx]|sprtrn",  # the indices that CRSP puts beside a stock
    "return": "(?:(?:log|simple|daily|pct) ?)?(?:returns?|ret)|(?:dly|mth)?retx|(?:pct )?change|chg|rendite",
    "close": "close last|close|closing|schluss(?:kurs)?|zamkniecie|cloture|cierre|chiusura|fechamento|收盘价?|終値",
    "last": "px last|last|settle|settlement|zuletzt|letzter|dernier|ultimo|ostatnio",
    "price": "prices?|prc|dlyprc|mthprc|prccd|nav|kurs|preis|prix|cours|precio|preco|prezzo",
}
PREFERENCE = ("adjusted", "total return", "close", "last", "price", "return", "market")
CLOSES = ("close", "last", "price")
PRICED = ("adjusted", *CLOSES)
ADJUSTED = ("adjusted", "total return")
# The word with what it is adjusted for, also run together with a price, and not where it is denied.
_CAUSES = r"(?:(?:splits?|dividends?|divs?|and) +)*"
SAYS_ADJUSTED = (
    rf"(?<!\bnot )(?<!\bnon )(?<!\bun )(?:\b{_CAUSES}|(?<=close)|(?<=price))"
    rf"(?:adj(?:usted)?|ajust(?:ado|e)|bereinigte?r?)(?: +for +{_CAUSES}\w+|\b|(?=close|price|prc|open|high|low|vol))"
)
DATE = (
    r"(?:\w+ )?(?:date|datetime|timestamp)(?: \w+)?|(?:open |local |gmt )?time(?: utc| period)?"
    r"|dates|datum|data|fecha|tarih|datadate|(?:dly|mth)?caldt|unix|epoch|dtyyyymmdd|yyyymm(?:dd)?|日期|日付"
)
STEP = "t|(?i:step|tick|period|day|week|month|quarter|index|obs|iteration)"  # T is a ticker
IDENTIFIERS = ("permno", "gvkey", "isin", "ticker", "symbol", "tic", "ric", "cusip", "ts code", "asset")
PUNCTUATION = " ._-:/*%<>()[]'\","


class Heading(NamedTuple):
    field: str  # a key of FIELDS, or "" for a name such as a ticker
    asset: str  # the rest of the name: "SPY" in "SPY.Close"


def _fold(name: str) -> str:
    """Lower case, with no accents and spaces for punctuation, letter for letter."""
    letters = (unicodedata.normalize("NFD", c)[0].lower()[0] if c < "\u0530" else c for c in name)
    return re.sub(r"[\W_]", " ", "".join(letters))


def words(name: str) -> str:
    return " ".join(_fold(name).split())


@lru_cache(maxsize=1 << 15)
def parse_heading(name: str) -> Heading:
    name = re.sub(r"(?<=[a-z])(?=Close|Open|High|Low|Price|Return|Volume)|\s+", " ", name)
    folded = _fold(name)
    if match := re.search(SAYS_ADJUSTED, folded):
        field, asset = parse_heading(f"{name[: match.start()]} {name[match.end() :]}".strip())
        return Heading("adjusted" if field in ("", *PRICED) else field, asset.strip(PUNCTUATION) or name * (not field))
    for field, pattern in FIELDS.items():
        if match := re.search(rf"\b(?:{pattern.replace(' ', ' +').replace(' +?', ' *')})(?: +price)?\b", folded):
            rest = name[: match.start()] + name[match.end() :]
            word = name[match.start() : match.end()]
            if word.isupper() and not name.isupper() and (other := parse_heading(rest)).field and not other.asset:
                return Heading(other.field, word)  # a ticker that is a word too, as in "Close LOW"
            return Heading(field, re.sub(r"^\d\. ", "", rest).strip(PUNCTUATION))
    return Heading("", name)


def is_crsp_return(name: str, names: list[str]) -> bool:
    """CRSP's returns are simple and decimal, with codes for gaps. Anyone may call a column "ret"."""
    if words(name) == "ret":
        return any(re.fullmatch(f"permno|prc|{FIELDS['market']}", words(other)) for other in names)
    return bool(re.fullmatch(f"(?:dly|mth)retx?|retx|{FIELDS['market']}", words(name)))


def names_logs(name: str) -> bool:
    """Whether the name has "log" or "ln" as a word or a prefix: lnP and logret do, and LOGI and "VOD LN" do not."""
    spaced = words(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\w )LN\b", " ", name))
    return bool(re.search(r"\b(?:log|ln)(?:10)?(?:p|px|r|ret|returns?|close|prices?)?\b", spaced))


def is_known(name: str) -> bool:
    """Whether the name is one that headers hold, with nothing around it: a title may speak of prices too."""
    field, rest = parse_heading(name)
    return bool(re.fullmatch(DATE, words(name)) or (field and not rest))
