"""Finding algorithms: what is on offer, which are right, and which is fastest."""

from pycudnn.backends.base import Candidate
from pycudnn.find.choice import candidates, search
from pycudnn.find.policy import Policy
from pycudnn.find.store_commands import clear_cache, export_cache, import_cache, list_cache
from pycudnn.find.store_entry import Entry
from pycudnn.find.trials import Trial

__all__ = [
    "Candidate",
    "Entry",
    "Policy",
    "Trial",
    "candidates",
    "clear_cache",
    "export_cache",
    "import_cache",
    "list_cache",
    "search",
]
