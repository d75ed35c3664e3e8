"""A site that changes between rounds."""

from tests.web import Page, url


class News:
    """A home page, lists of ten articles with the newest first, and the articles."""

    def __init__(self, web, size, hosts=1, seconds=0.0):
        self.texts = dict.fromkeys(range(size), 0)
        self.prices = dict.fromkeys(range(size), 1)
        self.hosts, self.seconds, self.next = hosts, seconds, size
        web.pages = self

    def add(self, count):
        for _ in range(count):
            self.next += 1
            self.texts[self.next], self.prices[self.next] = 0, 1

    def article(self, number):
        return f"h{number % self.hosts}/article/{number}"

    def __call__(self, page):
        newest = sorted(self.texts, reverse=True)
        if page == "A":
            return ["list0"]
        if page.startswith("list"):
            at = int(page[4:]) * 10
            links = [
                f'<a class="article" href="{url(self.article(n))}" title="{self.prices[n]}"></a>'
                for n in newest[at : at + 10]
            ]
            links += [f'<a class="list" href="list{at // 10 + 1}"></a>'] * (at + 10 < len(newest))
            return Page(body="".join(links), seconds=self.seconds)
        number = int(page.rpartition("/")[2])
        if number not in self.texts:
            return Page(status=404)
        return Page(body=f"<p>{self.texts[number]}</p>", seconds=self.seconds)

    def change_at_random(self, rng):
        self.add(rng.randrange(4))
        for number in rng.sample(list(self.texts), 5):
            self.texts[number] = rng.randrange(3)  # so that texts also change back
        for number in rng.sample(list(self.texts), 3):
            self.prices[number] = rng.randrange(3)
        del self.texts[rng.choice(list(self.texts))]
