"""Saving the cookies that Scrapy collects, so that a session outlives a process."""

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from http.cookiejar import Cookie, CookieJar
from time import time_ns

from scrapy.crawler import Crawler

from scrapy_strategies.compat.cookies import watch_jars

PREFIX = "cookie:"
_FIELDS = (
    *("version", "name", "value", "port", "port_specified", "domain", "domain_specified"),
    *("domain_initial_dot", "path", "path_specified", "secure", "expires", "discard"),
)


def is_cookie(note: str) -> bool:
    return note.startswith(PREFIX)


class SavedCookies:
    """Turns each cookie that is set or removed into a note, and notes back into cookies.

    A note is named after the cookie's jar, domain, path and name. It is empty once removed. A jar
    goes by the ``repr`` of its key, and gets its notes when it is first used.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._changed: dict[str, bytes] = {}
        self._jars: dict[str, CookieJar] = {}
        self._unapplied: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        #: When each cookie was first set, which decides the order of two with one name.
        self._first_set: dict[str, int] = {}
        self._is_released = False
        watch_jars(crawler, self._watch, self.forget)

    def changes(self) -> dict[str, bytes]:
        changed, self._changed = self._changed, {}
        return changed

    def restore(self, notes: Mapping[str, bytes]) -> None:
        """Take the notes of an earlier run or of another worker. A newer change here wins."""
        for note, data in notes.items():
            if is_cookie(note) and note not in self._changed:
                self._unapplied[json.loads(note.removeprefix(PREFIX))[0]][note] = data
        self._apply()

    def release(self) -> None:
        """Until now the jars were as empty as under Scrapy, which is what a login expects."""
        self._is_released = True
        self._apply()

    def _apply(self) -> None:
        for key in self._jars.keys() & self._unapplied.keys() if self._is_released else ():
            notes = [
                (json.loads(data or b"{}"), note) for note, data in self._unapplied.pop(key).items()
            ]
            for fields, note in sorted(notes, key=lambda each: each[0].get("first_set", 0)):
                jar = self._jars[key]
                if fields:
                    self._first_set[note] = fields.pop("first_set", 0)
                    jar.set_cookie(Cookie(**fields, comment=None, comment_url=None, rest={}))
                else:
                    with suppress(KeyError):
                        jar.clear(*json.loads(note.removeprefix(PREFIX))[1:])
                self._changed.pop(note, None)

    def _note(self, key: str, place: tuple[str | None, ...], cookie: Cookie | None) -> None:
        note = PREFIX + json.dumps([key, *place])
        self._unapplied.get(key, {}).pop(note, None)
        if cookie is None:
            self._first_set.pop(note, None)
            self._changed[note] = b""
        else:
            fields = {name: getattr(cookie, name) for name in _FIELDS}
            fields["first_set"] = self._first_set.setdefault(note, time_ns())
            self._changed[note] = json.dumps(fields).encode()

    def _watch(self, key: str, jar: CookieJar) -> None:
        set_cookie, clear = jar.set_cookie, jar.clear

        def set_and_note(cookie: Cookie) -> None:
            set_cookie(cookie)
            if self._jars.get(key) is jar:
                self._note(key, _place(cookie), cookie)

        def clear_and_note(
            domain: str | None = None, path: str | None = None, name: str | None = None
        ) -> None:
            removed: list[tuple[str | None, ...]] = [(domain, path, name)]
            if name is None:
                places = map(_place, jar)
                removed = [p for p in places if domain in (None, p[0]) and path in (None, p[1])]
            clear(domain, path, name)
            for place in removed if self._jars.get(key) is jar else ():
                self._note(key, place, None)

        jar.set_cookie, jar.clear = set_and_note, clear_and_note  # type: ignore[method-assign]
        self._jars[key] = jar
        for cookie in jar:
            self._note(key, _place(cookie), cookie)
        self._apply()

    def forget(self, key: str | None) -> None:
        """A jar has been thrown away; all of them if *key* is None."""
        for each in [*self._jars, *self._unapplied] if key is None else [key]:
            self._changed.update(dict.fromkeys(self._unapplied.pop(each, ()), b""))
            for cookie in self._jars.pop(each, ()):
                self._note(each, _place(cookie), None)


def _place(cookie: Cookie) -> tuple[str | None, ...]:
    return cookie.domain, cookie.path, cookie.name
