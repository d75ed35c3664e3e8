"""Watching an exact order while it holds requests back for the ones in progress."""

import logging
from time import monotonic

logger = logging.getLogger(__name__)

# A callback may be waiting for a request that is itself waiting for that callback. After this
# long the order gives way, and from then on sooner.
PATIENCE_SECONDS, SHORT_PATIENCE_SECONDS = 20.0, 1.0
BARRIER_NOTICE_SECONDS = 15.0


class Exactness:
    """Tells when the order has to give way, and when its barrier is costing much time."""

    def __init__(self) -> None:
        self._patience = PATIENCE_SECONDS
        self._stuck_since: float | None = None
        self._barred_since: float | None = None
        self._barred_seconds = 0.0

    def moving(self) -> None:
        self._stuck_since = None

    def stuck(self) -> bool:
        """Only callbacks are running. Return whether that has gone on for too long."""
        self._stuck_since = self._stuck_since or monotonic()
        if monotonic() - self._stuck_since < self._patience:
            return False
        if self._patience == PATIENCE_SECONDS:
            logger.warning(
                "A callback has held up the crawl for %g s. In case it is waiting for a scheduled "
                "request, the crawl goes on without it, and the order is no longer exact.",
                self._patience,
            )
        self._patience, self._stuck_since = SHORT_PATIENCE_SECONDS, None
        return True

    def barred(self) -> None:
        self._barred_since = self._barred_since or monotonic()

    def dispatched(self) -> None:
        self._stuck_since = None
        if self._barred_since is None:
            return
        before = self._barred_seconds
        self._barred_seconds += monotonic() - self._barred_since
        self._barred_since = None
        if before < BARRIER_NOTICE_SECONDS <= self._barred_seconds:
            logger.info(
                "Free download slots have waited %d s for a level to end. "
                "STRATEGY_BFS_STRICT = False lets them run ahead.",
                self._barred_seconds,
            )
