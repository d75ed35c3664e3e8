"""Every use of a private part of Scrapy, with a file for each of its subsystems."""
