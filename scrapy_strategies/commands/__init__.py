"""``scrapy strategies``. Scrapy imports this for every command, so the work is imported late."""

import argparse
import logging
import os
import sys

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError

from scrapy_strategies.commands.arguments import add_actions
from scrapy_strategies.errors import StrategyError
lazy import scrapy_strategies.commands.jobs as jobs
lazy import scrapy_strategies.commands.replaying as replaying


class Command(ScrapyCommand):
    requires_crawler_process = False

    def syntax(self) -> str:
        return "{order,compare,export,status,delete} [options]"

    def short_desc(self) -> str:
        return "Compare crawl orders, and look into saved or shared jobs"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        parser.set_defaults(profile=None)
        add_actions(parser)

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        if args:
            raise UsageError(f"unrecognized arguments: {' '.join(args)}", print_help=False)
        assert self.settings is not None
        self.settings.setdict(dict(opts.set), priority="cmdline")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        logging.basicConfig(format="%(levelname)s: %(message)s")
        module = replaying if opts.action in ("order", "compare") else jobs
        try:
            getattr(module, opts.action)(opts, self.settings)
            sys.stdout.flush()
        except StrategyError as error:
            print(f"error: {error}", file=sys.stderr)
            self.exitcode = 1
        except BrokenPipeError:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
