"""The faults. Each strikes while there is something to lose, and fails unless it can show that it has struck."""

import signal
import time
from contextlib import contextmanager

import redis

from tests.chaos.bank import IDEMPOTENT
from tests.chaos.cluster import SERVERS, WORKERS
from tests.support.programs import wait_until

PATIENCE = 120


class Saboteur:
    def __init__(self, cluster, bank, chance):
        self._cluster, self._bank, self._chance = cluster, bank, chance
        self._postgres, self._broker = cluster.store.postgres, cluster.store.redis
        self._redis = redis.Redis.from_url(self._broker.url)

    def kill_web(self):
        self._kill(self._chance.choice(SERVERS))

    def kill_worker(self):
        self._kill(self._chance.choice(WORKERS))

    def freeze_worker(self):
        name = self._chance.choice(WORKERS)
        worker = self._cluster.programs[name].process
        with self._write_in_flight(name) as line:
            worker.send_signal(signal.SIGSTOP)
        try:
            self._await_entry(line, "call", "AND status = 'unknown'")
        finally:
            worker.send_signal(signal.SIGCONT)
        self._await_entry(line, "late_outcome")
        alerts = self._cluster.rows(f"SELECT kind FROM audit_alert WHERE task_id LIKE '%{line.span}' ORDER BY id")
        assert alerts == [("unknown_outcome",), ("late_outcome",)]

    def flush_redis(self):
        """Until a flush has taken messages with it."""

        def flush():
            with self._bank.holding(lambda *_: True):
                for _ in range(100):
                    if self._redis.llen("reach"):
                        return self._redis.pipeline().llen("reach").flushall().execute()[0]
                    time.sleep(0.02)
            time.sleep(0.5)
            return 0

        wait_until(flush, PATIENCE, "a queue to flush")

    def restart_redis(self):
        before = self._redis.info("server")["run_id"]
        with self._write_in_flight():
            self._broker.program.kill()
        self._let_it_last()
        self._broker.start()
        self._redis = redis.Redis.from_url(self._broker.url)
        assert self._redis.info("server")["run_id"] != before

    def hang_redis(self):
        with self._write_in_flight():
            self._broker.program.process.send_signal(signal.SIGSTOP)
        before = self._cluster.logs().count("Redis is unavailable")
        try:
            self._let_it_last()
            wait_until(lambda: self._cluster.logs().count("Redis is unavailable") > before, PATIENCE, "a timeout")
        finally:
            self._broker.program.process.send_signal(signal.SIGCONT)

    def restart_postgres(self):
        assert "database system was shut down" in self._restart_postgres(signal.SIGINT)

    def crash_postgres(self):
        """Immediate mode, which skips the checkpoint."""
        assert "automatic recovery in progress" in self._restart_postgres(signal.SIGQUIT)

    def _restart_postgres(self, how):
        """Gives what it logs as it starts. The answer to a write arrives while it is down."""
        program = self._postgres.program
        with self._write_in_flight():
            program.process.send_signal(how)
            program.process.wait(PATIENCE)
        logged = len(program.output())
        self._let_it_last()
        self._postgres.start()
        return program.output()[logged:]

    def _kill(self, name):
        program = self._cluster.programs[name]
        with self._write_in_flight(name) as line:
            program.kill()
        assert program.process.returncode == -signal.SIGKILL
        self._cluster.launch(name)
        self._await_entry(line, "call", "AND status = 'unknown' AND code = 'interrupted'")

    @contextmanager
    def _write_in_flight(self, sender=None):
        """The bank has carried out a write that must not be repeated, and has not answered yet."""

        def matches(line, port):
            wanted = line.applied and line.tool not in IDEMPOTENT
            return wanted and (sender is None or self._cluster.calls_from(sender, port))

        with self._bank.holding(matches) as held:
            yield wait_until(lambda: held, PATIENCE, f"a write from {sender or 'anyone'}")[0]

    def _await_entry(self, line, kind, condition=""):
        def found():
            time.sleep(0.3)  # Each look opens a connection.
            entries = f"SELECT 1 FROM audit_entry WHERE task_id LIKE '%{line.span}' AND kind = '{kind}' {condition}"
            return self._cluster.rows(entries)

        wait_until(found, PATIENCE, f"the {kind} entry of {line}")

    def _let_it_last(self):
        time.sleep(self._chance.uniform(1, 5))


FAULTS = [name for name in vars(Saboteur) if not name.startswith("_")]
