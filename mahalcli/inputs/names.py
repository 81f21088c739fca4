"""The one printable form of a location: a URL without its password, token or query."""

import os
import re
from collections.abc import Iterable

# A password may hold any character, so it runs to the last @. Digits alone there are a port.
_LOGIN = re.compile(r"(?<=://)(?:[^/:@\[]*:(?![0-9]+(?:[/?#]|$)).*|[^/?#]+)@", re.DOTALL)
_KEYWORD_PASSWORD = re.compile(r"(^| +)password *= *('(\\.|[^'])*'|\S*)")
# These put a user's or a container's name before the host, and never a token.
_NAMED_LOGIN = re.compile(
    r"(abfss?|az|wasbs?|s?ftp|ssh|smb|(web)?hdfs)://[^/:@]+@[^/@]*(/|$)", re.I
)
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)
# In a store, ? is also a wildcard. That is followed by the rest of a file's name.
_STORE_QUERY = re.compile(r"\?(?:[\w-]+=.*|[^./*?]{6,}$)", re.DOTALL)


class PublicName(str):
    """Holds only what may be printed. `full` is for the file system alone."""

    login: str
    query: str

    @property
    def full(self) -> str:
        return self.replace("://", f"://{self.login}", 1) + self.query


def is_postgresql(name: str) -> bool:
    """A URL, or libpq's keywords, as in "host=db user=me"."""
    had_password = isinstance(name, PublicName) and "://" not in name
    keywords = r"(host|hostaddr|port|dbname|user|service) *=\S* +\w+ *="
    return had_password or bool(re.match(f"postgres(ql)?://|{keywords}", name))


def public_name(location: str | os.PathLike[str]) -> str:
    name = os.fspath(location)
    if "://" not in name and (password := _KEYWORD_PASSWORD.search(name)):
        shown = PublicName(name.replace(password[0], ""))
        shown.login, shown.query = "", f" {password[0]}"
        return shown
    if isinstance(name, PublicName) or "://" not in name or name.startswith("file://"):
        return name
    # An @ in a query must not pass for the end of a password, unless the login has the ? itself.
    path = name.find("/", name.index("://") + 3)
    end = name.index("?", path) if path > 0 and "?" in name[path:] else len(name)
    found = None if _NAMED_LOGIN.match(name) else _LOGIN.search(name, 0, end)
    rest = name[: found.start()] + name[found.end() :] if found else name
    query = (_WEB_QUERY if re.search("https?://", name, re.I) else _STORE_QUERY).search(rest)
    if not (found or query):
        return name
    shown = PublicName(rest[: query.start()] if query else rest)
    shown.login = found[0] if found else ""
    shown.query = query[0] if query else ""
    return shown


def with_secrets_of(original: str, name: str) -> str:
    """Passes a URL's login and query on to a file or folder that was reached from it."""
    if not isinstance(original, PublicName):
        return name
    shown = PublicName(name)
    shown.login, shown.query = original.login, original.query
    return shown


def without_secrets(text: str, locations: Iterable[str] = ()) -> str:
    """A library's message, in which these locations and any other URLs have their public form."""
    for location in locations:
        text = text.replace(location, public_name(location))
    return re.sub(r"[a-z]+://[^\s'\"]+", lambda found: public_name(found[0]), text)
