"""What a cell of text spells: a number, a list of them, or something else."""

import re
from statistics import median
from typing import Literal

# "opaque" could hold features but cannot be read, and "other" plainly does not hold any.
Kind = Literal["number", "list", "nested", "opaque", "text", "time", "other", "empty"]

MISSING = ("", "na", "n/a", "#n/a", "null", "none", "<na>", "[]", "\\n")  # the last is Hive's \N
BOOLEANS = ("false", "true")
# Around the numbers of a list, as Python, NumPy, PyTorch and PostgreSQL print it.
LIST_PUNCTUATION = (
    r"np\.[a-z]+[0-9]+\(|array\(|tensor\(|(?:dtype|device|grad_fn)=[^\s,)]*|[\[\](){},]"
)
MINUS = "\N{MINUS SIGN}"
VECTOR = 8  # numbers in a cell of unknown form, from which it may be one

_DIGITS = r"([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?"
NUMBER = re.compile(rf"[-+{MINUS}]?({_DIGITS}|nan|inf(inity)?)", re.I)
CURRENCY = "[$€£¥₹₩₽₺₪]|\\b(?:usd|eur|gbp|chf|jpy|cad|aud|inr|sek|nok|dkk|kr)\\b"
# Such as (0.132), 12.5%, $1,200.50 or 1 200,50 €. RE2 reads this too.
FORMATTED_NUMBER = (
    f"[-+{MINUS}( ]*(?:{CURRENCY})?[-+{MINUS}( ]*"
    "(?:[0-9]{1,3}(?:[.,'\u2019 \u00a0\u202f][0-9]{2,3})*[.,'\u2019 \u00a0\u202f][0-9]{3}|[0-9]+)"
    f"(?:[.,][0-9]+)?-?[ \u00a0\u202f]?(?:%|{CURRENCY})?[-)]?"
)
_FORMATTED_NUMBER = re.compile(FORMATTED_NUMBER, re.I)
# A piece of a list that was cut at its commas, or Fortran's 1.5d0. Reading it names the cell.
_MANGLED = re.compile(r"(np\.\w+|tensor)?[-+\s'(\[]*[0-9]*\.[0-9]+([ed][-+]?[0-9]+)?[\s)\]]*", re.I)
_LIST = re.compile(r"(array\(|tensor\()?[\[({].*[\])}]", re.DOTALL)
_INTERVAL = re.compile(r"\([^,]*,[^,]*\]|\[[^,]*,[^,]*\)")  # as pandas and R name their bins
_SPARK_SPARSE = re.compile(r"\([0-9]+, ?\[.*\], ?\[.*\]\)")
_FRACTION = re.compile(r"[0-9]\.[0-9]")
_PACKED = re.compile(r"""(?=.*[G-Zg-z])[A-Za-z0-9+/]{40,}=*|b['"].*\\x.{24,}""")  # base64, bytes


def list_items(cell: str) -> list[str]:
    if not _LIST.fullmatch(cell) or re.search(r"\],?\s*\[[^\[\]]*[0-9][,\s]+[-0-9]", cell):
        return []  # the second is a list of lists
    items = re.sub(LIST_PUNCTUATION, " ", cell).split()
    is_aside = cell[0] == "(" and len(items) == 1 and "," not in cell  # or an accountant's minus
    return items if items and NUMBER.fullmatch(items[0]) and not is_aside else []


def is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in BOOLEANS or bool(list_items(cell))


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or _FORMATTED_NUMBER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def kind_of(cells: list[str]) -> Kind:
    filled = [cell for cell in cells if not is_missing(cell)]
    if not filled:
        return "empty" if cells else "number"
    some = sorted(filled)[:: len(filled) // (20 if len(filled[0]) > 100 else 200) + 1]
    if all(map(_INTERVAL.fullmatch, some)):
        return "text"
    # A stray word does not make a column text: it would vanish from the features.
    if 2 * sum(map(is_value, some)) >= len(some):
        return "list" if 2 * sum(bool(list_items(cell)) for cell in some) > len(some) else "number"
    if 2 * sum(is_value(cell) or bool(_MANGLED.fullmatch(cell)) for cell in some) >= len(some):
        return "number"  # so that reading it names the cell
    packed = len(set(map(len, some))) == 1 and all(map(_PACKED.fullmatch, some))
    if packed or 2 * sum(map(_is_mostly_fractions, some)) > len(some):
        return "opaque"
    return "text"


def are_codes(filled: list[str]) -> bool:
    """Whether cells that are mostly whole numbers are rather codes, such as 007, AB 1042 or XL."""
    odd = [cell for cell in filled if not cell.isdecimal() or cell[0] == "0"]
    if any(is_value(cell) and not cell.lstrip("-+").isdecimal() for cell in odd):
        return False
    words = [cell for cell in odd if cell[0].isalnum() and not cell.isdecimal()]
    # One word is more likely a slip or a file's own word for a gap, which reading will name.
    is_mixed = len(set(words)) > 1 or sum(any(map(str.isdigit, word)) for word in words) > 1
    return is_mixed or any(re.fullmatch("0[0-9]+", cell) for cell in odd)


def digits_epsilon(numbers: list[str]) -> float:
    """How coarsely these numbers were rounded when they were written."""
    mantissas = [re.split("[eE]", cell)[0] for cell in numbers[:2000] if re.search("[.,]", cell)]
    digits = [len(re.sub("[^0-9]", "", mantissa).lstrip("0")) for mantissa in mantissas]
    digits = [count for count in digits if count]
    return min(10.0 ** (1 - median(digits)), 1e-2) if digits else 0.0


def _is_mostly_fractions(cell: str) -> bool:
    is_cut_short = "..." in cell and cell[0] in "[at"  # as NumPy and PyTorch print long arrays
    if _SPARK_SPARSE.fullmatch(cell):
        return True
    fractions = len(_FRACTION.findall(cell))
    enough = fractions >= (2 if is_cut_short or cell[0] == "[" else VECTOR)
    return enough and 3 * sum(map(str.isdigit, cell)) > len(cell)
