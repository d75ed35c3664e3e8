"""Saving the cookies that Scrapy collects, so that a session outlives a process."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from http.cookiejar import Cookie, CookieJar
from typing import Any

from scrapy.crawler import Crawler

from scrapy_strategies.compat.cookies import watch_jars

PREFIX = "cookie:"
_FIELDS = (
    *("version", "name", "value", "port", "port_specified", "domain", "domain_specified"),
    *("domain_initial_dot", "path", "path_specified", "secure", "expires", "discard"),
)


class SavedCookies:
    """Turns each cookie that is set or removed into a note, and notes back into cookies.

    A note is named after the cookie's jar, domain, path and name. It is empty once removed.
    """

    def __init__(self, crawler: Crawler) -> None:
        self._changed: dict[str, bytes] = {}
        self._jar_of = watch_jars(crawler, self._watch)

    def changes(self) -> dict[str, bytes]:
        changed, self._changed = self._changed, {}
        return changed

    def restore(self, notes: Mapping[str, bytes]) -> None:
        """Apply the notes of an earlier run or of another worker. A newer change here wins."""
        for note, data in notes.items():
            if self._jar_of is None or not note.startswith(PREFIX) or note in self._changed:
                continue
            key, *place = json.loads(note.removeprefix(PREFIX))
            # A jar is of use to another process only if its key is a plain value.
            with suppress(KeyError, ValueError, SyntaxError, TypeError):
                jar = self._jar_of(ast.literal_eval(key))
                if data:
                    jar.set_cookie(
                        Cookie(**json.loads(data), comment=None, comment_url=None, rest={})
                    )
                else:
                    jar.clear(*place)
            self._changed.pop(note, None)

    def _watch(self, key: Any, jar: CookieJar) -> None:
        set_cookie, clear = jar.set_cookie, jar.clear

        def note_of(*place: str | None) -> str:
            return PREFIX + json.dumps([repr(key), *place])

        def set_and_note(cookie: Cookie) -> None:
            set_cookie(cookie)
            fields = json.dumps({name: getattr(cookie, name) for name in _FIELDS})
            self._changed[note_of(cookie.domain, cookie.path, cookie.name)] = fields.encode()

        def clear_and_note(
            domain: str | None = None, path: str | None = None, name: str | None = None
        ) -> None:
            removed = [(domain, path, name)]
            if name is None:
                places = [(each.domain, each.path, each.name) for each in jar]
                removed = [p for p in places if domain in (None, p[0]) and path in (None, p[1])]
            clear(domain, path, name)
            self._changed.update({note_of(*place): b"" for place in removed})

        jar.set_cookie, jar.clear = set_and_note, clear_and_note  # type: ignore[method-assign]
