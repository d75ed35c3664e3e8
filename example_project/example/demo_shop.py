"""A made-up shop: products among categories, filters, tags, reviews and pages of results.

From one day to the next a few products arrive, a few change their price and a few are withdrawn.
"""

import random
from dataclasses import dataclass, replace
from functools import cache
from html import escape
from itertools import product as combinations
from urllib.parse import urlencode

HOME = "http://market.town.test/"
LAST_DAY = 365
CATEGORIES = {
    "Kitchen": ["kettle", "teapot", "bread bin", "colander", "salad bowl", "apron"],
    "Garden": ["watering can", "trowel", "planter", "bird feeder", "deck chair", "hose"],
    "Lighting": ["desk lamp", "lantern", "floor lamp", "wall light", "torch", "lampshade"],
    "Bags": ["backpack", "satchel", "tote bag", "suitcase", "wallet", "pannier"],
    "Stationery": ["notebook", "fountain pen", "pencil case", "diary", "stapler", "folder"],
}
BRANDS = ["Alder", "Brook", "Corby", "Dunlin", "Elm Row", "Fenwick", "Garnet", "Holt"]
COLOURS = ["Black", "Blue", "Green", "Red", "White"]
PRICES = {"Under 25": range(25), "25 to 60": range(25, 60), "Over 60": range(60, 1000)}
TAGS = [
    *("Bestseller", "Birthday", "Camping", "Classic", "Compact", "Father's day", "Gift idea"),
    *("Handmade", "Housewarming", "Lightweight", "Limited edition", "Local", "Modern", "Office"),
    *("Outdoors", "Recycled", "Retro", "School", "Spring", "Staff pick", "Summer", "Travel"),
    *("Wedding", "Winter"),
]
HELP = ["About us", "Delivery", "Returns", "Contact", "Privacy"]
FIRST_PRODUCTS, NEW_A_DAY, REPRICED_A_DAY, WITHDRAWN_A_DAY = 240, 8, 12, 4
LIST_LENGTH = 12


def slug(text):
    return text.lower().replace("'", "").replace(" ", "-")


@dataclass(frozen=True)
class Product:
    number: int
    name: str
    category: str
    colour: str
    tags: tuple[str, ...]
    price: int

    @property
    def url(self):
        return f"{HOME}products/{slug(self.name)}-{self.number}"


def new_product(number):
    rng = random.Random(number)
    category, colour = rng.choice(list(CATEGORIES)), rng.choice(COLOURS)
    name = f"{rng.choice(BRANDS)} {colour.lower()} {rng.choice(CATEGORIES[category])}"
    return Product(number, name, category, colour, tuple(rng.sample(TAGS, 3)), rng.randint(5, 95))


def catalogue(day):
    """Return the products that are on sale, newest first."""
    products = [new_product(1000 + number) for number in range(FIRST_PRODUCTS)]
    rng = random.Random(1)
    for _ in range(day - 1):
        next_number = products[-1].number + 1
        for _ in range(WITHDRAWN_A_DAY):
            products.pop(rng.randrange(len(products)))
        for at in rng.sample(range(len(products)), REPRICED_A_DAY):
            products[at] = replace(products[at], price=products[at].price + rng.randint(1, 5))
        products += [new_product(next_number + number) for number in range(NEW_A_DAY)]
    return products[::-1]


def address(folder, name, **query):
    query = urlencode({key: slug(str(value)) for key, value in query.items() if value})
    return f"{HOME}{folder}/{slug(name)}" + (f"?{query}" if query else "")


def anchors(links):
    return (
        "<ul>" + "".join(f'<li><a href="{escape(u)}">{escape(t)}</a>' for t, u in links) + "</ul>"
    )


def named(folder, names):
    return anchors((name, address(folder, name)) for name in names)


def tiles(products):
    tile = '<li><h3><a href="{0.url}">{0.name}</a></h3> {0.price}.00</li>'
    return f"<ul>{''.join(map(tile.format, products))}</ul>"


def page(title, content):
    menu = anchors([("Home", HOME)]) + named("category", CATEGORIES)
    return (
        f"<title>{escape(title)} | Town Market</title><nav>{menu}</nav>"
        f"<main><h1>{escape(title)}</h1>{content}</main><footer>{named('help', HELP)}</footer>"
    )


def listing(folder, name, products, filters="", **query):
    """Yield the URL and the HTML of each page of a list."""
    starts = range(0, len(products) or 1, LIST_LENGTH)
    urls = [address(folder, name, **query, page=n + 1 if n else None) for n in range(len(starts))]
    for at, start in enumerate(starts):
        pager = [(str(number), url) for number, url in enumerate(urls, 1)]
        pager += [("Next", url) for url in urls[at + 1 : at + 2]]
        shown = tiles(products[start : start + LIST_LENGTH])
        yield urls[at], page(name, f"<aside>{filters}</aside>{shown}{anchors(pager)}")


def category_pages(name, products):
    """Yield a list for each choice of colour, price and sorting."""
    for colour, price, sort in combinations([None, *COLOURS], [None, *PRICES], [None, "price"]):
        query = {"colour": colour, "price": price, "sort": sort}
        choices = [
            *((each, {"colour": each}) for each in COLOURS),
            *((each, {"price": each}) for each in PRICES),
            ("Newest first", {"sort": None}),
            ("Cheapest first", {"sort": "price"}),
        ]
        filters = anchors((text, address("category", name, **query | c)) for text, c in choices)
        shown = [
            each
            for each in products
            if colour in (None, each.colour) and (not price or each.price in PRICES[price])
        ]
        if sort:
            shown.sort(key=lambda each: each.price)
        yield from listing("category", name, shown, filters, **query)


def product_pages(product, neighbours):
    reviews = f"{product.url}/reviews"
    similar = sorted(neighbours, key=lambda each: abs(each.number - product.number))[1:3]
    content = (
        f'<p class="price">{product.price}.00</p>{anchors([("Read the reviews", reviews)])}'
        f"<h2>You may also like</h2>{tiles(similar)}<h2>Tags</h2>{named('tag', product.tags)}"
    )
    yield product.url, page(product.name, content)
    yield reviews, page(f"Reviews of {product.name}", anchors([("Back", product.url)]))


@cache
def pages(day):
    """Return the HTML of every page."""
    products = catalogue(day)
    front = f"<h2>New in</h2>{tiles(products[:4])}<h2>Popular tags</h2>{named('tag', TAGS[::2])}"
    html = {HOME: page("Welcome", front)}
    for name in HELP:
        html[address("help", name)] = page(name, "<p>Ask us in the shop.</p>")
    for name in TAGS:
        html.update(listing("tag", name, [each for each in products if name in each.tags]))
    for name in CATEGORIES:
        members = [each for each in products if each.category == name]
        html.update(category_pages(name, members))
        for product in members:
            html.update(product_pages(product, members))
    return html
