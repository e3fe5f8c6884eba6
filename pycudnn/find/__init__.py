"""Finding algorithms: what is on offer, which are right, and which is fastest."""

from pycudnn.backends.base import Candidate
from pycudnn.find.choice import candidates, search
from pycudnn.find.policy import Policy
from pycudnn.find.trials import Trial

__all__ = ["Candidate", "Policy", "Trial", "candidates", "search"]
