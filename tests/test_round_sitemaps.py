"""What a round makes of a sitemap's lastmod."""

import pytest
from pytest_twisted import ensureDeferred

from tests.spiders import Sitemap
from tests.web import Page, name, redirect, url


class Mapped:
    def __init__(self, web, size):
        self.versions, self.lastmods = dict.fromkeys(range(size), 0), dict.fromkeys(range(size), 0)
        web.pages = self

    def __call__(self, page):
        if page != "index.xml":
            return Page(headers={"V": self.versions[int(page)]})
        entries = "".join(
            f"<url><loc>{url(n)}</loc><lastmod>2027-01-{1 + day:02}</lastmod></url>"
            for n, day in self.lastmods.items()
        )
        return Page(body=f"<urlset>{entries}</urlset>", headers={"Content-Type": "text/xml"})


class Versions(Sitemap):
    def parse(self, response):
        yield {"page": name(response.url), "version": response.headers["V"]}


@pytest.mark.parametrize("budget", [None, 60])
@ensureDeferred
async def test_a_truthful_sitemap_spares_most_requests(web, run_round, budget):
    site = Mapped(web, 500)
    await run_round(1, spider=Versions)
    changed = [*range(0, 450, 30), *range(500, 530)]
    for number in changed:
        site.versions[number] = site.lastmods[number] = 1
    result = await run_round(2, spider=Versions, STRATEGY_BUDGET=budget)
    assert result.pages == sorted(map(str, changed))
    assert len(result.fetched) <= 60


@pytest.mark.parametrize("budget", [None, 30])
@pytest.mark.parametrize("some_move", [False, True])
@ensureDeferred
async def test_a_sitemap_whose_lastmod_stands_still_hides_no_change_for_good(
    web, run_round, budget, some_move
):
    site = Mapped(web, 100)
    await run_round(0, spider=Versions)
    hidden = set(map(str, range(1, 100, 7)))
    for page in hidden:
        site.versions[int(page)] = 1
    for label in range(1, 9):
        site.lastmods[0] = label * some_move
        hidden -= set((await run_round(label, spider=Versions, STRATEGY_BUDGET=budget)).pages)
    assert hidden == set()


@pytest.mark.parametrize("status", [403, 404])
@ensureDeferred
async def test_a_passing_refusal_does_not_use_up_a_new_lastmod(web, run_round, status):
    site = Mapped(web, 100)
    await run_round(1, spider=Versions)
    site.versions[50] = site.lastmods[50] = 1
    web.pages = lambda page: Page(status=status) if page == "50" else site(page)
    await run_round(2, spider=Versions)
    web.pages = site
    assert (await run_round(3, spider=Versions)).pages == ["50"]


@ensureDeferred
async def test_a_sitemap_that_was_away_for_a_round_is_read_in_the_next(web, run_round):
    site = Mapped(web, 100)
    listing = f"<sitemap><loc>{url('part.xml')}</loc></sitemap>"
    listing += "".join(f"<sitemap><loc>{url(f'none{n}.xml')}</loc></sitemap>" for n in range(3))
    index = Page(
        body=f"<sitemapindex>{listing}</sitemapindex>", headers={"Content-Type": "text/xml"}
    )
    for label, is_away in enumerate([False, True, False]):
        site.versions[50] = site.lastmods[50] = label // 2
        site.versions[100 + label] = site.lastmods[100 + label] = 0
        pages = {"index.xml": index, "part.xml": Page(status=404) if is_away else site("index.xml")}
        web.pages = lambda page, pages=pages: (
            pages.get(page) or (site(page) if page.isdigit() else Page(status=404))
        )
        result = await run_round(label, spider=Versions, STRATEGY_BUDGET=20 if label else None)
    assert result.pages == ["101", "102", "50"]


@ensureDeferred
async def test_a_new_lastmod_counts_for_the_target_of_a_redirect(web, run_round):
    site = Mapped(web, 100)

    def page(address):
        return redirect(f"to{address}") if address.isdigit() else site(address.removeprefix("to"))

    web.pages = page
    await run_round(1, spider=Versions)
    for number in (10, 50, 90):
        site.versions[number] = site.lastmods[number] = 1
    result = await run_round(2, spider=Versions, STRATEGY_BUDGET=12)
    assert result.pages == ["to10", "to50", "to90"]
