"""Text for a terminal."""


def printable(text: str) -> str:
    """Crawled text must not bring escape sequences or line breaks of its own."""
    return text if text.isprintable() else text.encode("unicode_escape").decode()


def print_table(rows: list[list[str]]) -> None:
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(name.ljust(first), *map(str.rjust, cells, widths, strict=True), sep="  ")
