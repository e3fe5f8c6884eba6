"""A GPU that is only described: enough for cuDNN to plan, with nothing to run on."""

import json
from importlib import resources
from typing import NoReturn

from pycudnn.arrays.view import View
from pycudnn.errors import ArgumentError, DeviceError
from pycudnn.runtime.device import COPY_ONLY, Copy, Epilogue, Target

_FOLDER = resources.files("pycudnn.runtime") / "profiles"


class Profile(Target):
    """cuDNN's device properties, in its own JSON."""

    kind = "profile"

    def __init__(self, name: str, text: bytes) -> None:
        self.name = name
        self.json = text
        try:
            properties = json.loads(text)
            self.model = str(properties["deviceName"])
            self.architecture = int(properties["deviceVer"]) // 10
            self.multiprocessors = int(properties["multiProcessorCount"])
            self._memory = int(properties["totalGlobalMem"])
        except (KeyError, TypeError, ValueError) as error:
            raise ArgumentError(f"device {name} is not a device profile: {error!r}") from None

    def free_memory(self) -> int:
        return self._memory

    def total_memory(self) -> int:
        return self._memory

    def copier(self, source: View, target: View, epilogue: Epilogue = COPY_ONLY) -> Copy:
        return self.refuse

    def refuse(self, *arguments: object) -> NoReturn:
        """Stands where a real device would run something."""
        raise DeviceError(f"{self.name} is a device profile, which runs nothing; use device='cuda'")


def builtin_names() -> list[str]:
    return sorted(entry.name.removesuffix(".json") for entry in _FOLDER.iterdir())


def builtin(name: str) -> Profile:
    return Profile(name, (_FOLDER / f"{name}.json").read_bytes())
