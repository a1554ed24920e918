"""The tables of the history, the statistics and alerts."""

from audit.models.alerts import Alert, ChannelLease, Delivery
from audit.models.history import ChainHead, Entry, Follower, FoundFault, Period, Posting, RequestedCheck, Verification
from audit.models.statistics import PeriodicJob, Tally
from reach_base.store.keyring import DataKey

__all__ = [
    "Alert",
    "ChainHead",
    "ChannelLease",
    "DataKey",
    "Delivery",
    "Entry",
    "Follower",
    "FoundFault",
    "Period",
    "PeriodicJob",
    "Posting",
    "RequestedCheck",
    "Tally",
    "Verification",
]
