"""The results of searches, remembered."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

from pycudnn.find.offers import Offers
from pycudnn.find.trials import Trial

_MOST_ENTRIES = 4096

_entries: OrderedDict[object, "Entry"] = OrderedDict()
_lock = threading.Lock()

# Counts changes, so that plans which were guessed can tell when to look again.
generation = 0


@dataclass(frozen=True)
class Entry:
    """One search: its trials, usable and fastest first, and how far it went."""

    trials: tuple[Trial, ...]
    exhaustive: bool
    backends: tuple[str, ...]
    limit: int | None  # the workspace limit, if that kept any candidate out

    def covers(self, offers: Offers) -> bool:
        """Whether searching again under this policy could find nothing more."""
        wanted = offers.policy.workspace_limit
        return (
            (self.exhaustive or not offers.exhaustive)
            and self.backends == tuple(offers.backends)
            and (self.limit is None or (wanted is not None and wanted <= self.limit))
        )


def _key(offers: Offers) -> object:
    policy = offers.policy
    precision = policy.deterministic, policy.allow_tf32, policy.half_math
    return offers.problem, precision, offers.device.model


def load(offers: Offers) -> Entry | None:
    return _entries.get(_key(offers))


def save(offers: Offers, trials: list[Trial]) -> None:
    global generation
    limit = offers.policy.workspace_limit
    entry = Entry(tuple(trials), offers.exhaustive, tuple(offers.backends), limit)
    with _lock:
        _entries[_key(offers)] = entry
        if len(_entries) > _MOST_ENTRIES:
            _entries.popitem(last=False)
        generation += 1
