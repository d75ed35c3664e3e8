"""Whether a round has failed: most pages that gave items or requests last time now give none."""

from __future__ import annotations

import shlex

from scrapy_strategies.rounds.tally import Totals

#: Once this many pages are lost, and nearly all that were tried, some are drawn at random.
#: Pages that come first in a crawl are often alike, and so prove little by themselves.
SUSPICIOUS, SAMPLE_SIZE, _NEARLY_ALL = 8, 10, 0.85
# So many pages with items are enough to tell a broken selector, even if all lists still work.
_LEAST_ITEM_PAGES = 10


def has_failed(totals: Totals) -> bool:
    """The verdict if the round ended now."""
    return _are_most_lost(totals, "pages", 1) or _are_most_lost(
        totals, "item_pages", _LEAST_ITEM_PAGES
    )


def is_suspicious(totals: Totals) -> bool:
    return any(
        _are_most_lost(totals, name, SUSPICIOUS, _NEARLY_ALL) for name in ("pages", "item_pages")
    )


def is_clear(totals: Totals, most_tried: float) -> bool:
    """Whether the rest of the round cannot change the verdict, or is most unlikely to."""
    if not has_failed(totals):
        return False
    is_certain = totals["pages_lost"] > max(most_tried / 2, SUSPICIOUS)
    return is_certain or _are_most_lost(totals, "sampled", SAMPLE_SIZE - 1, _NEARLY_ALL)


def explain(totals: Totals, label: str) -> str:
    name = "pages" if _are_most_lost(totals, "pages", 1) else "item_pages"
    what = "items or requests" if name == "pages" else "items"
    return (
        f"Round {label} has failed: {totals[f'{name}_lost']:,} of {totals[f'{name}_tried']:,} "
        f"pages that gave {what} last time now give none. That is a ban, a captcha or a broken "
        "selector. No changes are reported, and the earlier responses and items are kept. The "
        "same command begins the round again. If the site has really emptied, add "
        f"-s STRATEGY_ACCEPT_ROUND={shlex.quote(label)}"
    )


def _are_most_lost(totals: Totals, name: str, least: int, share: float = 0.5) -> bool:
    lost = totals[f"{name}_lost"]
    return lost >= least and lost > share * totals[f"{name}_tried"]
