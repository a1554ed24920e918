"""The placeholder for a function that an upper layer supplies. `reach_site.wiring` replaces each one at start."""

from typing import Any, NoReturn


def not_wired(*_arguments: Any, **_options: Any) -> NoReturn:
    raise RuntimeError("reach_site.wiring has not supplied this function.")
