"""Adapters from another package, found as pip would leave them."""

import sys
from contextlib import contextmanager

from registry import adapters


def write_package(folder, summary="", **entry_points):
    (metadata := folder / "reach_plugin-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: reach-plugin\nVersion: 1.0\nSummary: {summary}\n")
    lines = [f"[{adapters.ENTRY_POINT_GROUP}]", *(f"{name} = {value}" for name, value in entry_points.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))


@contextmanager
def installed(folder, summary="", **entry_points):
    """In this process."""
    write_package(folder, summary, **entry_points)
    sys.path.append(str(folder))
    _forget_adapters()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        _forget_adapters()


def _forget_adapters():
    adapters._entry_points.cache_clear()
    adapters.adapter_class.cache_clear()
