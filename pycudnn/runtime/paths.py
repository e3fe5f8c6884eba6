"""Where pycudnn keeps files, and how it writes them."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """`PYCUDNN_CACHE_DIR`, by default the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("PYCUDNN_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("pycudnn")


def replace_file(path: Path, data: bytes) -> None:
    """Write a file so that any reader sees the old one or the whole new one."""
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
