"""Troubles for ``tests/simulation.py``, which the tests and ``benchmarks.troubles`` share."""


def shop(size, *troubles, spider="FromSitemap", **more):
    return {"spider": f"tests.shop.{spider}", "size": size, "troubles": troubles, **more}


def away(seconds, status, after, **more):
    return {"kind": "away", "seconds": seconds, "status": status, "after": after, **more}


def bad(skus, status, **more):
    return {"kind": "bad_pages", "paths": [f"p/{sku}" for sku in skus], "status": status, **more}


def flaky(share, status, **more):
    return {"kind": "flaky", "share": share, "status": status, "after": 1, **more}


def bucket(rate, burst, **more):
    return {"kind": "bucket", "rate": rate, "burst": burst, "status": 429, **more}


WAITING_HELPS = {
    "A chain of 30 pages, 503 for 10 s": shop(30, away(10, 503, 4), spider="Offsets", per_list=1),
    "A cursor by POST, refused for 10 s": shop(30, away(10, 0, 4), spider="Cursor", per_list=1),
    **{f"{status} for 15 s": shop(300, away(15, status, 20)) for status in (521, 522, 403)},
    **{
        f"A file for each item, {status or 'refused'} for 15 s": shop(
            100, away(15, status, 110), spider="Awaiting"
        )
        for status in (503, 521, 403, 0)
    },
    "503 for 100 s": shop(300, away(100, 503, 20)),
}
BUCKETS = {
    "A token bucket of 10 a second": shop(500, bucket(10, 10)),
    "The same, with `Retry-After: 1`": shop(500, bucket(10, 10, retry_after=1)),
    "A token bucket of 1 a second": shop(100, bucket(1, 3)),
}
WAITING_IS_USELESS = {
    "4 of 400 pages are 429, `Retry-After: 30`": shop(
        400, bad(range(50, 400, 90), 429, retry_after=30)
    ),
    "A proxy: 5% are 429, `Retry-After: 60`": shop(1000, flaky(0.05, 429, retry_after=60)),
    "A proxy: 30% are 502": shop(1000, flaky(0.3, 502)),
    "A proxy: 30% are 429": shop(1000, flaky(0.3, 429)),
    **{
        f"250 of 1,000 pages in a row are {status}": shop(1000, bad(range(300, 550), status))
        for status in (503, 403)
    },
    "The last 250 of 1,000 pages are 503": shop(1000, bad(range(751, 1001), 503)),
}
TROUBLES = WAITING_HELPS | BUCKETS | WAITING_IS_USELESS
