"""What the fork server of tests/processes.py imports. None of it installs a reactor."""

import gc
import pkgutil
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points

_PACKAGES = [
    *("scrapy.commands", "scrapy.downloadermiddlewares", "scrapy.extensions"),
    *("scrapy.core", "scrapy.spidermiddlewares", "scrapy_strategies"),
]
_MODULES = [
    *("scrapy.pipelines", "twisted.internet.asyncioreactor"),
    *("protego", "tests.spiders", "tests.shop"),
]

for package in _PACKAGES:
    for module in pkgutil.walk_packages(import_module(package).__path__, package + "."):
        _MODULES.append(module.name)
_MODULES.remove("scrapy_strategies.analysis.report")  # Matplotlib is large, and rarely needed
_MODULES += [command.module for command in entry_points(group="scrapy.commands")]
for name in _MODULES:
    with suppress(ImportError):  # not every release of Scrapy has them all
        import_module(name)
gc.freeze()
