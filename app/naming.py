"""Where output goes when no --out is given."""

import secrets
import time
from pathlib import Path

RUNS = Path("runs")


def new_folder(stem: str) -> Path:
    """Not yet made. Names sort by time, and two of the same second differ."""
    return RUNS / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
