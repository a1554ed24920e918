"""A verdict that explains itself."""

from dataclasses import dataclass

from registry.compiled import RouteEntry, RuleEntry


@dataclass(frozen=True)
class Decision:
    reasons: list[str]
    # The routes that the caller may take. With none, the call is denied and `code` says why.
    routes: tuple[RouteEntry, ...] = ()
    code: str = ""
    # Why a person must approve first. Empty if nobody need.
    holds: tuple[str, ...] = ()
    risk: int = 0
    # When the parameters are not known, the rules that cannot be decided without them.
    open_rules: tuple[RuleEntry, ...] = ()
