"""What a column's name says it holds."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

# A field is what a column holds. Its words are in lower case and without accents, and the first field that fits wins.
FIELDS = {
    "other": "turnover|trades|dividends?|splits?|capital gains|market cap|openint|shrout|prev|previous|umsatz",
    "volume": "volumen?|vol|stucke|wolumen|hacim|成交量|出来高",
    # A bar is a period's open, high, low and close. The close has a field of its own.
    "bar": "open|opening|high|low|erster|eroffnung|otwarcia|ouverture|apertura|abertura|开盘价?|最高价?|最低价?",
    "total return": "total ?returns?(?: ?index)?|tot return index(?: gross dvds)?|dlyret|mthret",
    "market": "[ve]wret[dx]|sprtrn",  # the indices that CRSP puts beside a stock
    "return": "(?:(?:log|simple|daily|pct) ?)?(?:returns?|ret)|(?:dly|mth)?retx|(?:pct )?change|chg|rendite",
    "close": "close last|close|closing|schluss(?:kurs)?|zamkniecie|cloture|cierre|chiusura|fechamento|收盘价?|終値",
    "last": "px last|last|settle|settlement|zuletzt|letzter|dernier|ultimo|ostatnio",
    "price": "prices?|prc|dlyprc|mthprc|prccd|nav|kurs|preis|prix|cours|precio|preco|prezzo",
}
CLOSES = ("close", "last", "price")
PRICED = ("adjusted", *CLOSES)
ADJUSTED = ("adjusted", "total return")
PREFERENCE = (*ADJUSTED, *CLOSES, "return", "market")  # of an asset's columns, best first

# "Split-adjusted", "adjusted for splits and dividends", "closeadj" or "adjclose", but not "not adjusted".
_NOT_DENIED = r"(?<!\bnot )(?<!\bnon )(?<!\bun )"
_CAUSES = r"(?:(?:splits?|dividends?|divs?|and) +)*"
_BEFORE = rf"(?:\b{_CAUSES}|(?<=close)|(?<=price))"
_ADJUSTED = "(?:adj(?:usted)?|ajust(?:ado|e)|bereinigte?r?)"
_AFTER = rf"(?: +for +{_CAUSES}\w+|\b|(?=close|price|prc|open|high|low|vol))"
SAYS_ADJUSTED = _NOT_DENIED + _BEFORE + _ADJUSTED + _AFTER
# "Log" or "ln", as a word or run together with what it is the log of.
SAYS_LOG = r"\b(?:log|ln)(?:10)?(?:p|px|r|ret|returns?|close|prices?)?\b"
# The number in "4. close", and the unit in "log_return_percent".
NO_PART_OF_AN_ASSET = r"(?i)^\d\. |(?<![a-z])(?:in[ _])?(?:percent|decimal|fraction)s?(?![a-z])"
# Where "AdjClose" needs a space.
RUN_TOGETHER = "(?<=[a-z])(?=Close|Open|High|Low|Price|Return|Volume)"

# The names of the columns that say when a row is, and whose it is.
DATE = (
    r"(?:\w+ )?(?:date|datetime|timestamp)(?: \w+)?"
    "|(?:open |local |gmt )?time(?: utc| period)?"
    "|dates|datum|data|fecha|tarih|日期|日付"
    "|datadate|(?:dly|mth)?caldt|unix|epoch|dtyyyymmdd|yyyymm(?:dd)?"
)
STEP = "t|(?i:step|tick|period|day|week|month|quarter|index|obs|iteration)"  # T is a ticker
IDENTIFIERS = ("permno", "gvkey", "isin", "ticker", "symbol", "tic", "ric", "cusip", "ts code", "asset")

PUNCTUATION = " ._-:/*%<>()[]'\","
FIRST_UNACCENTED_SCRIPT = "\u0530"  # past Latin, Greek and Cyrillic, taking a letter apart would change it


class Heading(NamedTuple):
    field: str  # a key of FIELDS, "adjusted", or "" for a name such as a ticker
    asset: str  # the rest of the name: "SPY" in "SPY.Close"


def _without_accent(letter: str) -> str:
    if letter >= FIRST_UNACCENTED_SCRIPT:
        return letter
    return unicodedata.normalize("NFD", letter)[0].lower()[0]


def _fold(name: str) -> str:
    """Lower case, with no accents and spaces for punctuation. Each letter keeps its position."""
    return re.sub(r"[\W_]", " ", "".join(map(_without_accent, name)))


def words(name: str) -> str:
    """The name's words in lower case and without accents, parted by single spaces."""
    return " ".join(_fold(name).split())


def _field_pattern(spellings: str) -> str:
    """Matches any of the spellings as whole words, with any number of spaces and perhaps "price" after them."""
    spaced = spellings.replace(" ", " +").replace(" +?", " *")
    return rf"\b(?:{spaced})(?: +price)?\b"


@lru_cache(maxsize=1 << 15)
def parse_heading(name: str) -> Heading:
    """A column's name as its field and its asset: "SPY.Close" is ("close", "SPY")."""
    name = re.sub(rf"{RUN_TOGETHER}|\s+", " ", name)
    folded = _fold(name)
    if match := re.search(SAYS_ADJUSTED, folded):
        rest = f"{name[: match.start()]} {name[match.end() :]}"
        field, asset = parse_heading(rest.strip())
        asset = asset.strip(PUNCTUATION)
        if not field:
            return Heading("adjusted", asset or name)
        return Heading("adjusted" if field in PRICED else field, asset)
    for field, spellings in FIELDS.items():
        if match := re.search(_field_pattern(spellings), folded):
            word = name[match.start() : match.end()]
            rest = name[: match.start()] + name[match.end() :]
            if word.isupper() and not name.isupper() and _is_bare_field(rest):
                return Heading(parse_heading(rest).field, word)  # a ticker that is a word too, as in "Close LOW"
            asset = re.sub(NO_PART_OF_AN_ASSET, "", rest)
            return Heading(field, asset.strip(PUNCTUATION))
    return Heading("", name)


def _is_bare_field(name: str) -> bool:
    field, asset = parse_heading(name)
    return bool(field) and not asset


def is_known(name: str) -> bool:
    """Whether the name is one that headers hold, with nothing around it: a title may speak of prices too."""
    return bool(re.fullmatch(DATE, words(name))) or _is_bare_field(name)


def is_crsp_return(name: str, names: list[str]) -> bool:
    """Whether the column, one of `names`, holds CRSP's returns. They are simple and decimal, with codes for gaps."""
    indices = FIELDS["market"]
    if words(name) == "ret":  # anyone may call a column that
        return any(re.fullmatch(f"permno|prc|{indices}", words(other)) for other in names)
    return bool(re.fullmatch(f"(?:dly|mth)retx?|retx|{indices}", words(name)))


def names_logs(name: str) -> bool:
    """Whether the name speaks of logs: lnP and logret do, and LOGI and "VOD LN" do not."""
    before_a_capital = "(?<=[a-z])(?=[A-Z])"
    london = r"(?<=\w )LN\b"
    spaced = re.sub(f"{before_a_capital}|{london}", " ", name)
    return bool(re.search(SAYS_LOG, words(spaced)))
