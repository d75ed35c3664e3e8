"""Nothing that a site sends can stop a crawl."""

import random
import time
from email.utils import formatdate

import pytest
import scrapy
from pytest_twisted import ensureDeferred
from scrapy.http import Response
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import SitemapSpider

from scrapy_strategies.hosts.failure import retry_after
from scrapy_strategies.lifecycle.failed_pages import asks_for_login
from tests.spiders import Follow
from tests.support import STOCK, crawl, same_as_stock
from tests.web import Page, redirect, url

PIECES = [
    *("[", "]", "[::1]", "[domain]", "//", "/", "/..", ":", ":99999", "@", "#", "?", "&", "=", ";"),
    *(
        "%",
        "%zz",
        "%00",
        "%0A",
        "%ff",
        "\\",
        " ",
        "'",
        '"',
        ".",
        "-",
        "_",
        "é",
        "²",
        "٣",
        "℀",
        "😀",
    ),
    *("http://", "https://", "xn--", "next=", "?next=/", "?return_url=http://", "login", "?page="),
    *("0", "1", "-1", "1e400", "nan", "inf", "9" * 30, "9" * 5000, "a" * 300, "2027-13-45", "0000"),
    *("Sun, 06 Nov 1994 08:49:37 GMT", "+9999", "T25:00Z", "9999-12-31T23:59:59-23:59", "Domain=."),
]


def garble(rng):
    return "".join(rng.choices(PIECES, k=rng.randint(1, 5)))


def in_header(text):
    return text.encode().decode("latin1")


class Everything(SitemapSpider):
    name = "everything"
    sitemap_urls = [url("sitemap.xml")]
    allowed_domains = ["site.test"]
    links = LinkExtractor(deny_extensions=[])

    def parse(self, response):
        yield {"sku": response.url}
        for link in self.links.extract_links(response) if response.headers.get("Links") else ():
            yield scrapy.Request(link.url)


def garbled_site(seed):
    def page(path):
        rng = random.Random(f"{seed} {path}")
        if path == "sitemap.xml":
            entries = (
                f"<url><loc>{url(n)}</loc><lastmod><![CDATA[{garble(rng)}]]></lastmod>"
                f"<priority><![CDATA[{garble(rng)}]]></priority></url>"
                for n in range(40)
            )
            return Page(body=f"<urlset>{''.join(entries)}</urlset>")
        names = "Set-Cookie", "Retry-After", "Date", "Last-Modified", "Expires"
        headers = {name: in_header(garble(rng)) for name in names}
        headers["Set-Cookie"] = headers["Set-Cookie"][:150]  # the server must take them all back
        if not (path.isascii() and path.isdigit() and len(path) < 3):
            return Page(headers=headers)
        starts = ["", "/", "/p/", "/p?a=", "/p/7?page=", "http://", "http://site.test"]
        if rng.random() < 0.3:
            target = rng.choice(starts[1:5]) + garble(rng)
            return Page(status=302, headers=headers | {"Location": in_header(target)})
        hrefs = [rng.choice(starts) + garble(rng).replace('"', "") for _ in range(8)]
        body = "".join(f'<li><a class="{garble(rng)}" href="{h}">{garble(rng)}</a>' for h in hrefs)
        return Page(body=body, headers=headers | {"Links": 1}, status=rng.choice([200] * 9 + [403]))

    return page


@pytest.mark.parametrize("seed", range(3))
@ensureDeferred
async def test_garbled_links_redirects_headers_cookies_and_sitemaps(web, nights, seed, tmp_path):
    web.pages, nights.spider = garbled_site(seed), Everything
    nights.order = ["ItemsFirst", "Importance", "Opic"][seed % 3]
    nights.settings |= {"STRATEGY_HOST_PATIENCE": 0, "STRATEGY_SITE": "domain"}
    nights.settings["STRATEGY_PAGE_EXPORT"] = tmp_path / "pages.csv"
    stock = await crawl(web, STOCK, Everything)
    for revisit in None, 0.5:
        ours = await nights.next(revisit=revisit)
        assert (ours.reason, len(ours.items)) == ("finished", len(stock.items))


def test_garbled_dates_and_redirects():
    rng = random.Random(0)
    for _ in range(5000):
        headers = {"Retry-After": garble(rng), "Date": garble(rng)}
        assert 0 <= retry_after(Response(url("A"), headers=headers)) < 1e12
        assert asks_for_login(url("A"), f"{url('B')}?next={garble(rng)}") in (True, False)


@ensureDeferred
async def test_a_redirect_with_a_malformed_url_in_its_query(web):
    web.pages = {"A": range(30), "20": redirect("site/consent?return_url=https://[domain]/p/20")}
    await same_as_stock(web, "ItemsFirst", Follow)


@ensureDeferred
async def test_a_slug_that_ends_like_a_login_is_a_plain_redirect(web):
    web.pages = {"A": ["old"], "old": redirect("prod-single-sign-on", 301)}
    assert (await crawl(web, "ItemsFirst")).stats["strategy/failed"] == 0


@pytest.mark.parametrize("zone", ["UTC", "EST5", "JST-9"])
@pytest.mark.parametrize("date", [None, "yesterday", "sent"])
def test_retry_after_as_a_date_in_each_form(monkeypatch, zone, date):
    now = time.time() - 1000 * (date == "sent")  # that host's clock is slow
    later = time.gmtime(now + 60)
    forms = formatdate(now + 60, usegmt=True), time.asctime(later)
    forms += (time.strftime("%A, %d-%b-%y %H:%M:%S GMT", later),)
    headers = {"Date": formatdate(now, usegmt=True) if date == "sent" else date} if date else {}
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        seconds = [
            retry_after(Response(url("A"), headers=headers | {"Retry-After": f})) for f in forms
        ]
    time.tzset()
    assert seconds == pytest.approx([60] * 3, abs=5)
