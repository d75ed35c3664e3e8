"""What a fetch in a round has shown of its page."""

from dataclasses import dataclass
from typing import NamedTuple

from scrapy.http import Response

from scrapy_strategies.lifecycle.fetch import Fetch
from scrapy_strategies.lifecycle.retries import GONE_STATUSES
from scrapy_strategies.rounds.clues import IS_HINTED, IS_LINKED, IS_SAMPLED, LinkReader
from scrapy_strategies.rounds.forecast import MOVE_WEIGHT
from scrapy_strategies.rounds.history import (
    GAVE,
    GAVE_ITEMS,
    GAVE_REQUESTS,
    GIVES_NO_MORE,
    HAS_ANSWERED,
    HAS_RESPONSE,
    HINTS,
    IS_BLANK,
    IS_LIST,
    IS_OUTDATED,
    IS_REDIRECT,
    IS_REPEATED,
    LEADS_ON,
)
from scrapy_strategies.rounds.scores import record_visit
from scrapy_strategies.rounds.shard import ShardRound
from scrapy_strategies.rounds.tables import OUTCOMES, RESPONSES

#: The values of the table OUTCOMES.
FAILED, GONE = b"failed", b"gone"
#: A 404 is saved only when it has come this often in a row, since many last for one night.
TIMES_GONE = 3
#: A page that has never worked holds up removals for so many rounds; a likely list for longer.
NEW_FOR_ROUNDS, NEW_LIST_FOR_ROUNDS = 3, 10
# A list has stopped giving requests if fewer than this share of its links are left.
_FEW_LINKS = 0.1
# Bits of ShardRound.result.
_IS_TRIED, _IS_UNCOVERED = 1, 2


class Packed(NamedTuple):
    """A response as it is saved."""

    data: bytes
    dictionary: int


@dataclass(eq=False)
class Attempt:
    """What a round collects about one fetch."""

    fetch: Fetch
    shard: ShardRound
    row: int
    callback: str
    #: The round in which its response was downloaded.
    downloaded_in: int
    links: LinkReader
    #: It has passed every downloader middleware, and so none of them has made its response up.
    has_passed: bool = False
    #: Its response is the saved one: without a download, or after a 304.
    is_saved: bool = False
    is_confirmed: bool = False
    packed: Packed | None = None
    #: A hash of its items as they have left the pipelines.
    digest: int = 0
    has_queued: bool = False
    #: It has yielded a request before any item.
    has_links_first: bool = False

    @property
    def page_id(self) -> bytes:
        return self.shard.graph.index.key(self.fetch.visit.page)[:8]

    @property
    def is_visit(self) -> bool:
        """An answer from a cache says nothing about the page as it is now."""
        result = self.fetch.result
        return self.is_confirmed or not (isinstance(result, Response) and "cached" in result.flags)


def record(attempt: Attempt) -> None:
    """Update the history and the tally with a fetch that is done."""
    outcome, shard = attempt.fetch.outcome, attempt.shard
    if outcome.replaced and not outcome.status:
        return  # its retry will tell
    ticket = outcome.visit.ticket
    flags = shard.history.flags[attempt.row]
    is_gone = outcome.status in GONE_STATUSES
    has_failed = bool(outcome.error) or not (is_gone or 0 < outcome.status < 400)
    has_failed |= outcome.status == 304
    is_visit = attempt.is_visit and not attempt.is_saved
    is_lost = _is_lost(attempt, has_failed)

    earlier = shard.result[ticket]
    is_uncovered = _is_uncovered(attempt, has_failed, is_visit)
    shard.count("uncovered", is_uncovered - bool(earlier & _IS_UNCOVERED))
    shard.result[ticket] = _IS_TRIED | _IS_UNCOVERED * is_uncovered
    if not earlier:
        _count_for_alarm(attempt, is_lost and not is_gone, is_visit and not is_gone)
        is_first = flags & (IS_LIST | LEADS_ON) or not flags & HAS_RESPONSE
        shard.count("lists_and_new", bool(is_first))
    is_expected = (is_gone or shard.bits[ticket] & IS_HINTED) and not flags & IS_LIST
    if is_lost and not (has_failed or is_expected):
        shard.count("emptied")
    if is_lost or (outcome.replaced and flags & GAVE):
        shard.history.flags[attempt.row] |= GIVES_NO_MORE

    if has_failed:
        _record_failure(attempt)
        return
    shard.history.flags[attempt.row] |= HAS_ANSWERED
    _prefer_cards_of_lists(attempt)
    if is_gone or earlier:
        shard.rows[OUTCOMES][attempt.page_id] = GONE if is_gone else None
    if outcome.items and (outcome.visit.links or not shard.bits[ticket] & IS_LINKED):
        shard.tally["paged"] = sorted({*shard.tally["paged"], attempt.callback})
    if is_visit:
        _record_visit(attempt, is_lost, is_gone)
    else:
        _record_answer(attempt)


def _prefer_cards_of_lists(attempt: Attempt) -> None:
    """A product may be found first as a "related" one. Its card on a list is the one to compare."""
    shard, fetch = attempt.shard, attempt.fetch
    if fetch.outcome.items:
        for page, _ in fetch.visit.found if attempt.has_links_first else ():
            shard.wants_card[page] = True
        return
    for page, url in (fetch.link_urls or {}).items():
        if shard.wants_card[page] and (card := attempt.links.read(url)[1]):
            shard.replace_card(page, card)


def _gives(attempt: Attempt) -> int:
    outcome, visit = attempt.fetch.outcome, attempt.fetch.visit
    has_requests = bool(visit.links or visit.too_deep or visit.repeated)
    return GAVE_ITEMS * bool(outcome.items) | GAVE_REQUESTS * has_requests


def _is_lost(attempt: Attempt, has_failed: bool) -> bool:
    """Whether the page has stopped giving items; or requests, if those were all that it gave."""
    outcome, visit = attempt.fetch.outcome, attempt.fetch.visit
    expected = attempt.shard.bits[visit.ticket] & GAVE
    if not expected or outcome.status == 304:
        return False
    if has_failed:
        return True
    if outcome.replaced:
        return not attempt.has_queued  # else the target is expected to give in its place
    if expected & GAVE_ITEMS:
        return not outcome.items
    links = len(visit.links) + len(visit.too_deep) + visit.repeated
    return not outcome.items and links <= _FEW_LINKS * attempt.shard.history.links[attempt.row]


def _is_uncovered(attempt: Attempt, has_failed: bool, is_visit: bool) -> bool:
    """Whether items may be missing from the round that the spider would still give."""
    outcome, history, row = attempt.fetch.outcome, attempt.shard.history, attempt.row
    flags = history.flags[row]
    if not has_failed:
        return not is_visit and bool(flags & (IS_LIST | LEADS_ON) or not attempt.is_saved)
    leads_on = flags & (IS_LIST | IS_REDIRECT | IS_REPEATED) or not attempt.shard.is_kept
    if not (outcome.error or outcome.status):  # robots.txt bars it, say, which may be for good
        return bool(leads_on and flags & GAVE)
    if history.last_visit[row]:
        return bool(leads_on)
    first: int = history.first_asked[row]
    age = attempt.shard.number - first
    return age < NEW_LIST_FOR_ROUNDS if leads_on else first > 1 and age < NEW_FOR_ROUNDS


def _count_for_alarm(attempt: Attempt, is_lost: bool, is_visit: bool) -> None:
    """A saved response that still gives items says nothing about the site, and does not count."""
    shard, outcome = attempt.shard, attempt.fetch.outcome
    bits = shard.bits[outcome.visit.ticket]
    if _gives(attempt):
        shard.count("giving")
    if not (bits & GAVE and (is_lost or (is_visit and not outcome.replaced))):
        return
    classes = ["pages"]
    if bits & GAVE_ITEMS and not bits & IS_HINTED:  # a card that now says "sold out" is no alarm
        classes.append("item_pages")
    if bits & IS_SAMPLED:
        classes.append("sampled")
    for name in classes:
        shard.count(f"{name}_tried")
        shard.count(f"{name}_lost", is_lost)


def _record_failure(attempt: Attempt) -> None:
    outcome, shard = attempt.fetch.outcome, attempt.shard
    if outcome.error or outcome.status or shard.bits[outcome.visit.ticket] & GAVE:
        shard.rows[OUTCOMES][attempt.page_id] = FAILED
    history, row = shard.history, attempt.row
    is_recent = shard.number - history.first_asked[row] < NEW_LIST_FOR_ROUNDS
    if history.visits.gave_items[row] or (is_recent and not history.last_visit[row]):
        shard.tally["failing"] = sorted({*shard.tally["failing"], attempt.callback})
    if outcome.status == 200:  # its callback or a pipeline has raised
        shard.history.flags[attempt.row] |= IS_OUTDATED


def _record_answer(attempt: Attempt) -> None:
    shard = attempt.shard
    shard.history.flags[attempt.row] |= _gives(attempt)
    shard.count("not_visited")
    if attempt.is_saved:
        shard.count("saved")
        shard.count("lists_saved", bool(shard.history.flags[attempt.row] & (IS_LIST | LEADS_ON)))
        oldest = shard.tally["oldest_saved"]
        number = oldest.get(attempt.callback, attempt.downloaded_in)
        oldest[attempt.callback] = min(number, attempt.downloaded_in)


def _record_visit(attempt: Attempt, is_lost: bool, is_gone: bool) -> None:
    shard, row, visit = attempt.shard, attempt.row, attempt.fetch.visit
    history, outcome = shard.history, attempt.fetch.outcome
    is_new = not history.last_visit[row]
    is_known = history.digest[row] or not history.visits.gave_items[row]  # format 2 had no digest
    has_changed = bool(is_known and history.digest[row] != attempt.digest)
    if history.last_visit[row] < shard.number:
        change = "changed" if has_changed else "unchanged"
        shard.count("gone" if is_gone else "new" if is_new else change)
    if is_lost and not is_gone:
        # It may be a captcha. If the round does not fail, the next one downloads the page again.
        history.flags[row] |= IS_OUTDATED
        return
    times_gone = history.times_gone[row] = min(history.times_gone[row] + 1, TIMES_GONE) * is_gone
    is_repeat = history.last_visit[row] == shard.number and history.flags[row] & IS_REPEATED
    history.flags[row] |= _gives(attempt)
    if is_repeat:
        return
    if attempt.packed and times_gone in (0, TIMES_GONE):
        _save(attempt, attempt.packed)
    elif not attempt.is_confirmed:
        history.flags[row] &= ~HAS_RESPONSE

    found = (history.row_of_page[page] for page, _ in visit.found)
    new_links = sum(each > 0 and history.first_asked[each - 1] == shard.number for each in found)
    record_visit(
        history.visits,
        row,
        shard.number,
        changed=has_changed,
        gave_items=outcome.items > 0,
        new_links=new_links,
    )
    history.digest[row], history.links[row] = attempt.digest, min(len(visit.links), 255)
    _learn_from_hints(attempt, has_changed)


def _save(attempt: Attempt, packed: Packed) -> None:
    shard, row, outcome = attempt.shard, attempt.row, attempt.fetch.outcome
    history = shard.history
    shard.rows[RESPONSES][history.index.key(row)] = packed.data
    history.dictionary[row] = packed.dictionary
    flags = history.flags[row] & ~(IS_REDIRECT | IS_OUTDATED) | HAS_RESPONSE
    if outcome.replaced:
        flags |= IS_REDIRECT | IS_BLANK
    elif not (outcome.items or shard.bits[outcome.visit.ticket] & GAVE):
        flags |= IS_BLANK
    history.flags[row] = flags


def _learn_from_hints(attempt: Attempt, has_changed: bool) -> None:
    shard, row, outcome = attempt.shard, attempt.row, attempt.fetch.outcome
    history, ticket = shard.history, outcome.visit.ticket
    clues = shard.clues(ticket)
    for sort in range(len(HINTS)):
        history.hints[sort][row] = clues[sort]
        if shard.moved[ticket] >> sort & 1 and not outcome.replaced:
            moves, hits = history.moves[sort], history.hits[sort]
            moves[row] = moves[row] // 2 + MOVE_WEIGHT
            hits[row] = hits[row] // 2 + MOVE_WEIGHT * has_changed
