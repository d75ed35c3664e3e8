"""The frontiers of a worker's shards, as the lifecycle's ``Frontiers``."""

from scrapy_strategies.frontier.frontier import Frontier


class HeldFrontiers(list[Frontier]):
    @property
    def waiting(self) -> int:
        return sum(each.waiting for each in self)

    @property
    def waiting_unsaved(self) -> int:
        return sum(each.waiting_unsaved for each in self)

    @property
    def going_last(self) -> int:
        return sum(each.going_last for each in self)

    @property
    def peek_again(self) -> bool:
        return any(each.peek_again for each in self)

    @property
    def is_barred(self) -> bool:
        return any(each.is_barred for each in self)

    @property
    def is_refreshing(self) -> bool:
        return any(each.is_refreshing for each in self)

    def release_slot(self, slot: str) -> None:
        for each in self:
            each.release_slot(slot)

    def set_conditions(self, *, expects_starts: bool, may_overtake: bool) -> None:
        for each in self:
            each.set_conditions(expects_starts=expects_starts, may_overtake=may_overtake)

    def release_last(self) -> bool:
        return any(each.release_last() for each in self)

    def work(self) -> bool:
        return any(each.is_refreshing and each.work() for each in self)

    def finish_work(self) -> None:
        for each in self:
            each.finish_work()
