import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from pyftpdlib.handlers import TLS_FTPHandler

from registry.adapters.errors import NotSent, RolledBack
from registry.adapters.files import ADAPTER
from registry.adapters.files.ftp import FtpSession, entry_of
from tests.support.contract_calls import Driver, Gate
from tests.support.file_cases import FolderContract, listing, read, with_cases, write
from tests.support.file_servers import USER, run_ftp
from tests.support.fronts import Front, run_front
from tests.support.programs import free_port
from tests.support.subjects import SECRET, Subject

LOGIN = {"type": "basic", "config": {"username": USER}, "secret": SECRET}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (root := tmp_path_factory.mktemp("ftp") / "root").mkdir()
    return root


@pytest.fixture(scope="module")
def subject(root):
    with run_ftp(root.parent) as (port, _), run_front(Front(port, b"RNTO")) as front:
        subject = Subject(
            config={"root": f"ftp://127.0.0.1:{front.port}/root", "starttls": False},
            success=None,
            credential=LOGIN,
            received=lambda: front.requests,
            down={"root": f"ftp://127.0.0.1:{free_port()}"},
            slow=replace(write("late", overwrite=True), during=front.hanging),
            dropped=replace(write("late", overwrite=True), during=front.dropping),
        )
        yield with_cases(Driver(ADAPTER, subject))


class TestContract(FolderContract):
    pass


def driver_for(port, **config):
    return Driver(ADAPTER, Subject({"root": f"ftp://127.0.0.1:{port}"} | config, None, LOGIN))


def test_both_connections_use_tls_with_a_checked_certificate(tmp_path):
    with run_ftp(tmp_path, tls_control_required=True, tls_data_required=True) as (port, ca_cert):
        driver = driver_for(port, ca_cert=ca_cert)
        driver.reply(write("a/b", "x" * 50_000))

        assert driver.reply(read("a/b")).value == "x" * 50_000
        assert "not trusted" in driver_for(port).error(read("a/b")).message


def test_an_old_server_gets_no_password_until_tls_is_waived_and_cannot_redirect_the_data(tmp_path):
    commands = {name: each for name, each in TLS_FTPHandler.proto_cmds.items() if name not in ("AUTH", "MLSD")}
    (tmp_path / "file").write_text("text")
    with (
        run_ftp(tmp_path, proto_cmds=commands, masquerade_address="127.0.0.2") as (port, _),
        run_front(Front(port, SECRET.encode())) as front,
    ):
        error = driver_for(front.port).error(read("file"))
        assert isinstance(error, NotSent) and "does not offer TLS" in error.message and front.requests == 0

        entries = driver_for(port, starttls=False).reply(listing("/")).value

    assert entries == [{"name": "file", "type": "file", "size": 4, "modified": None}]


def test_of_two_writes_to_one_name_the_second_is_refused(store, tmp_path, monkeypatch):
    def rename_together(*arguments):
        with suppress(threading.BrokenBarrierError):
            both_checked.wait(1)
        rename(*arguments)

    rename, both_checked = FtpSession.rename, threading.Barrier(2)
    monkeypatch.setattr(FtpSession, "rename", rename_together)
    with run_ftp(tmp_path) as (port, _), ThreadPoolExecutor() as pool:
        cases = {text: write("order", text) for text in ("one", "two")}
        gate = Gate("files", driver_for(port, starttls=False).subject, cases)

        statuses = dict(zip((each["status"] for each in pool.map(gate.call, cases)), cases, strict=True))

    assert statuses.keys() == {"success", "failed"} and (tmp_path / "order").read_text() == statuses["success"]


def test_an_answer_of_too_many_lines_is_not_read_to_its_end(tmp_path):
    with run_ftp(tmp_path, banner="\r\n".join(["Welcome. " * 100] * 400)) as (port, _):
        error = driver_for(port, starttls=False).error(listing("/"))

    assert isinstance(error, NotSent) and "answer is over" in error.message


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-rw-r--r--    1 1000     1000           12 Jan 02 03:04 7 Jan 1 2020 a", ("7 Jan 1 2020 a", "file", 12)),
        ("drwxr-xr-x+  2 ftp domain users 4096 Dec 31  2019 in box", ("in box", "folder", 4096)),
        ("lrwxrwxrwx   1 root root 4 Jan  2 03:04 out -> /etc", ("out", "link", 4)),
        ("01-02-26  03:04PM       <DIR>          in box", ("in box", "folder", None)),
        ("01-02-2026  15:04                 1234 a.csv", ("a.csv", "file", 1234)),
    ],
)
def test_listings_of_unix_and_iis_are_understood(line, expected):
    entry = entry_of(line)

    assert (entry.name, entry.type, entry.size) == expected


def test_a_listing_in_another_form_is_not_guessed_at():
    with pytest.raises(RolledBack, match="neither"):
        entry_of("ORDERS.TXT;1  4/6  2-JAN-2026 03:04")
