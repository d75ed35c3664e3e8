"""Debian's documentation packages, unpacked as sites to crawl."""

import subprocess
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent / ".sites"
# Each site's package, the folder that is served, and the part of it that is crawled.
SITES = {
    "python": ("python3.11-doc", "usr/share/doc/python3.11/html", ""),
    "postgres": ("postgresql-doc-15", "usr/share/doc/postgresql-doc-15/html", ""),
    "jdk": ("openjdk-17-doc", "usr/share/doc/openjdk-17-jre-headless/api", "java.base/java/util/"),
}


def root(site):
    """Return the folder of a site, fetching its package if need be."""
    package, inside, _ = SITES[site]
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
    first = "package-summary.html" if site == "jdk" else "index.html"
    return {"first": inside + first, "inside": inside}
