"""Debian's documentation packages, unpacked as sites to crawl."""

import subprocess
import tempfile
from pathlib import Path

from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor

FOLDER = Path(__file__).parent / ".sites"
# Each site's package, the folder that is served, and the part of it that is crawled.
SITES = {
    "python": ("python3.11-doc", "usr/share/doc/python3.11/html", ""),
    "postgres": ("postgresql-doc-15", "usr/share/doc/postgresql-doc-15/html", ""),
    "jdk": ("openjdk-17-doc", "usr/share/doc/openjdk-17-jre-headless/api", "java.base/"),
}
# These played no part in tuning the order Importance.
UNSEEN = {
    "python": SITES["python"],
    "sqlite": ("sqlite3-doc", "usr/share/doc/sqlite3", ""),
    "apache": ("apache2-doc", "usr/share/doc/apache2-doc/manual/en", ""),
    "django": ("python-django-doc", "usr/share/doc/python-django-doc/html", ""),
    "git": ("git-doc", "usr/share/doc/git-doc", ""),
}


def graph_file(site):
    """Return a file with the links between a site's HTML pages."""
    folder, path = root(site), FOLDER / f"{site}-docs.tsv"
    if not path.exists():
        base, extractor = f"http://{site}.test/", LinkExtractor(allow=rf"^http://{site}\.test/")
        pages, lines = ["index.html"], []
        for page in pages:
            response = HtmlResponse(base + page, body=(folder / page).read_bytes())
            for link in extractor.extract_links(response):
                target = link.url.partition("#")[0].removeprefix(base)
                if target.endswith(".html") and (folder / target).is_file():
                    lines.append(f"{base}{page}\t{base}{target}\n")
                    pages += [] if target in pages else [target]
        path.write_text("".join(lines))
    return path


def root(site):
    """Return the folder of a site, fetching its package if need be."""
    package, inside, _ = (SITES | UNSEEN)[site]
    folder = FOLDER / package / inside
    if not folder.is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
            FOLDER.mkdir(exist_ok=True)
            (archive,) = Path(scratch).glob("*.deb")
            subprocess.run(["dpkg-deb", "-x", archive, FOLDER / package], check=True)
    return folder


def spider_arguments(site, address):
    root(site)
    inside = f"{address}/{site}/{SITES[site][2]}"
    first = "module-summary.html" if site == "jdk" else "index.html"
    return {"first": inside + first, "inside": inside}
