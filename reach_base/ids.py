"""Identifiers for rows that are written at a high rate."""

import os
import time


def new_id() -> str:
    """32 hex digits. The time comes first, so that new rows land together at the end of an index."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"
