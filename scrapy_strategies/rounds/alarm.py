"""Whether a round has failed: most pages that gave items or requests last time now give none."""

import shlex

from scrapy_strategies.rounds.tally import Totals

#: Once this many pages are lost, and nearly all that were tried, some are drawn at random.
#: Pages that come first in a crawl are often alike, and so prove little by themselves.
SUSPICIOUS, SAMPLE_SIZE, _NEARLY_ALL = 8, 10, 0.85
# So many pages with items are enough to tell a broken selector, even if all lists still work.
_LEAST_ITEM_PAGES = 10
_LEAST_GIVING, _FEW_LEFT = 20, 0.25


def has_failed(totals: Totals) -> bool:
    """The verdict if the round ended now."""
    return _are_most_lost(totals, "pages", 1) or _are_most_lost(
        totals, "item_pages", _LEAST_ITEM_PAGES
    )


def has_dwindled(totals: Totals, giving_before: int) -> bool:
    """Whether a whole round has never reached most pages, though it began with the same ones.

    That is a refused login, or lists that have kept their menus and lost their products.
    """
    has_same_start = totals["pages_tried"] >= max(totals["giving"] / 2, 1)
    left = totals["giving"] + totals["gone"]
    return has_same_start and giving_before >= _LEAST_GIVING and left < _FEW_LEFT * giving_before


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


def explain(totals: Totals, label: str, giving_before: int) -> str:
    name = "pages" if _are_most_lost(totals, "pages", 1) else "item_pages"
    lost, tried, what = totals[f"{name}_lost"], totals[f"{name}_tried"], "items or requests"
    if not has_failed(totals):
        lost, tried = giving_before - totals["giving"], giving_before
    elif name == "item_pages":
        what = "items"
    return (
        f"Round {label} has failed: {lost:,} of {tried:,} "
        f"pages that gave {what} last time now give none. That is a ban, a captcha or a broken "
        "selector. No changes are reported, and the earlier responses and items are kept. The "
        "same command begins the round again. If the site has really emptied, add "
        f"-s STRATEGY_ACCEPT_ROUND={shlex.quote(label)}"
    )


def _are_most_lost(totals: Totals, name: str, least: int, share: float = 0.5) -> bool:
    lost = totals[f"{name}_lost"]
    return lost >= least and lost > share * totals[f"{name}_tried"]
