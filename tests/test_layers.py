"""Imports point one way, and only compat/ touches what is private to Scrapy."""

import ast
import subprocess
import sys

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "scrapy_strategies"
# Each may import those before it. docs/architecture.md shows the same order.
LAYERS = [
    "errors",
    "options",
    "urls",
    "paths",
    "signals",
    "settings",
    "compat",
    "graph",
    "strategies",
    "frontier",
    "requests",
    "lifecycle",
    "hosts",
    "rounds",
    "feeds",
    "checkpoint",
    "cluster",
    "analysis",
    "exports",
    "middleware",
    "extractor",
    "scheduler",
    "commands",
    "__init__",
]
WITHOUT_SCRAPY = {"graph", "strategies", "frontier"}
SOURCES = {path: ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


@pytest.mark.parametrize("layer", sorted({layer_of(path) for path in SOURCES}))
def test_imports_point_one_way(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    for path in (path for path in SOURCES if layer_of(path) == layer):
        for package, *names in imported_names(SOURCES[path]):
            assert package != "scrapy_strategies" or names[0] in allowed, (path, names)
            assert package != "scrapy" or layer not in WITHOUT_SCRAPY, path


def test_private_names_of_others_are_used_only_in_compat():
    public = {"_replace", "_asdict", "_fields", "_make", "_Element", "_exit"}
    found = []
    for path, tree in SOURCES.items():
        if layer_of(path) == "compat":
            continue
        nodes = list(ast.walk(tree))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        for node in nodes:
            is_foreign = isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
            if is_foreign and is_private(node.attr) and node.attr not in public | own:
                found.append(f"{path.name}: {ast.unparse(node)}")
        for package, *names in imported_names(tree):
            if package == "pydispatch" or (package == "scrapy" and any(map(is_private, names))):
                found.append(f"{path.name}: {package} {names}")
    assert found == []


PLAIN_CRAWL = """
import sys, scrapy.crawler
process = scrapy.crawler.AsyncCrawlerProcess(
    {"SCHEDULER": "scrapy_strategies.ItemsFirstScheduler", "REMOTE_CONTROL_ENABLED": False}
)
process.crawl(scrapy.Spider, "plain", start_urls=["data:,"], parse=lambda response: None)
process.start()
print(*{name.split(".")[1] for name in sys.modules if name.startswith("scrapy_strategies.")})
"""


def test_a_plain_crawl_imports_no_feature_that_it_does_not_use():
    imported = subprocess.check_output([sys.executable, "-c", PLAIN_CRAWL], cwd=ROOT, text=True)
    assert "hosts" in imported
    assert not {"analysis", "exports", "rounds", "feeds", "checkpoint"} & {*imported.split()}
