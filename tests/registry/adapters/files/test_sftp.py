import os
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest

from registry.adapters.files import ADAPTER
from tests.support.adapter_checks import service_problems
from tests.support.contract_calls import Driver
from tests.support.file_cases import FolderContract, listing, read, with_cases, write
from tests.support.fronts import Front, run_front
from tests.support.programs import free_port
from tests.support.sshd import key_pair, run_sshd
from tests.support.subjects import Subject

pytest.importorskip("paramiko")
from registry.adapters.files.sftp import SftpSession


class SshFront(Front):
    """It cannot read the traffic, so it is told when the request comes."""

    expecting = False

    def is_request(self, piece):
        found, self.expecting = self.expecting, False
        return found

    @contextmanager
    def at(self, step, failing):
        original = getattr(SftpSession, step)

        def announced(*arguments):
            self.expecting = True
            return original(*arguments)

        with patch.object(SftpSession, step, announced), failing():
            yield


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (root := tmp_path_factory.mktemp("sftp") / "root").mkdir()
    return root


@pytest.fixture(scope="module")
def sshd():
    with run_sshd() as server, run_front(SshFront(server.port, b"")) as server.front:
        yield server


@pytest.fixture(scope="module")
def subject(sshd, root):
    front, replacing = sshd.front, write("late", overwrite=True)
    login = {"type": "ssh_key", "config": {"username": sshd.username}, "secret": sshd.private_key}
    (root / "key").write_text(sshd.private_key, newline="\r\n")
    subject = Subject(
        config={"root": f"sftp://127.0.0.1:{front.port}{root}", "host_key": sshd.host_key},
        success=None,
        credential=login,
        wrong_credential=login | {"secret": key_pair()[0]},
        received=lambda: front.requests,
        down={"root": f"sftp://127.0.0.1:{free_port()}", "host_key": sshd.host_key},
        slow=replace(replacing, during=lambda: front.at("rename", front.hanging)),
        dropped=replace(replacing, during=lambda: front.at("rename", front.dropping)),
    )
    return replace(with_cases(Driver(ADAPTER, subject)), leaks=(read("key"),))


class TestContract(FolderContract):
    def test_a_server_with_another_host_key_gets_no_login(self, driver, subject, sshd):
        before = sshd.logins()

        error = driver.error(replace(subject.success, config=subject.config | {"host_key": key_pair()[1]}))

        assert (error.code, sshd.logins()) == ("host_key_mismatch", before)
        assert "host_key: must hold" in service_problems("files", root=subject.config["root"])

    def test_a_write_that_breaks_off_early_changes_nothing(self, driver, sshd, root):
        breaking = lambda: sshd.front.at("upload", sshd.front.dropping)  # noqa: E731

        error = driver.error(replace(write("order", "half", overwrite=True), during=breaking))

        assert not error.may_have_acted and (root / "order").read_text() == "shipped"

    def test_a_name_that_is_not_utf_8_does_not_hide_its_folder(self, driver, root):
        (root / "old").mkdir()
        for name in (b"caf\xe9.csv", b"plain.csv"):
            (root / "old" / os.fsdecode(name)).touch()

        assert [each["name"] for each in driver.reply(listing("old")).value] == ["caf\\xe9.csv", "plain.csv"]

    def test_a_replaced_file_keeps_its_permissions(self, driver, root):
        (root / "private").touch(0o600)

        driver.reply(write("private", overwrite=True))

        assert (root / "private").stat().st_mode & 0o777 == 0o600
