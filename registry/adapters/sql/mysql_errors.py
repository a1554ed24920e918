"""What MySQL's and MariaDB's errors mean. The numbers are from their references of error messages."""

import pymysql

from registry.adapters.errors import AdapterError, BusinessRefusal, RolledBack
from registry.adapters.sql.database import lasting_failure, timed_out

CONFLICTS = {1205, 1213, 3101, 3572}
REFUSED_LOGINS = {1044, 1045, 1130, 1698, 1820, 1862, 3118, 3159, 4151}
# Interrupted; over max_statement_time; over max_execution_time.
_TIMEOUTS = {1317, 1969, 3024}
# Beside SQLSTATEs 22, 23 and 45: a cut value, no default, a wrong value, a view's check, SIGNAL, a failed check.
_REFUSALS = {1265, 1364, 1366, 1369, 1644, 3819}
# The disk, memory or connections ran out, or the server is stopping.
_OUTAGES = {1021, 1030, 1037, 1038, 1040, 1041, 1053, 1114, 1203, 1226, 1461, 1927}
_LASTING_CODES = {
    **dict.fromkeys((1290, 1792, 1836), "read_only_violation"),
    **dict.fromkeys((1044, 1142, 1143, 1227, 1370), "service_permission_denied"),
}


def number_of(error: BaseException) -> int:
    return error.args[0] if isinstance(error, pymysql.Error) and isinstance(error.args[0], int) else 0


def explain(error: pymysql.Error) -> AdapterError:
    number, message, state = number_of(error), str(error.args[-1]), getattr(error, "sqlstate", None)
    if state is None:
        return RolledBack(f"The connection was lost, and nothing was changed: {message}")
    if number in _TIMEOUTS:
        return timed_out()
    if number in CONFLICTS:
        return RolledBack(message, code="lock_conflict", status=number)
    if number in _REFUSALS or state.startswith(("22", "23", "45")):
        return BusinessRefusal(message, status=number)
    if number in _OUTAGES:
        return RolledBack(message, status=number)
    return lasting_failure(_LASTING_CODES.get(number, "bad_statement"), message, str(number))
