import os
import posixpath
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest
from django.test import override_settings
from hypothesis import given
from hypothesis import strategies as st

from reach_base.problems import InvalidInput
from registry.adapters.base import Reply
from registry.adapters.files import ADAPTER
from registry.adapters.files.paths import steps_of
from registry.roles import Author
from tests.support import cast
from tests.support.adapter_checks import endpoint_problems, service_problems
from tests.support.contract_calls import Driver, Gate, manifest_of
from tests.support.file_cases import FolderContract, listing, read, with_cases, write
from tests.support.subjects import Subject


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    (root := tmp_path_factory.mktemp("local") / "root").mkdir()
    return root


@pytest.fixture(scope="module")
def subject(root):
    return with_cases(Driver(ADAPTER, Subject({"root": str(root)}, None, down={"root": str(root / "unmounted")})))


@pytest.fixture
def driver(subject):
    return Driver(ADAPTER, subject)


class TestContract(FolderContract):
    inapplicable = {
        "failed_authentication": "A local folder has no login.",
        "echoed_secret": "A local folder has no credential.",
        "timeout": "A disk cannot be made to hang; the gate abandons one that does.",
        "sent_without_answer": "There is no connection to lose.",
    }


@pytest.mark.parametrize(
    "path",
    [
        "..",
        "a/../../b",
        "/etc/hosts",
        "a//b",
        "a/",
        ".ssh/keys",
        "..\\b",
        "C:b",
        "a::$DATA",
        "a. ",
        "a\r\nDELE b",
        "a\0",
        "",
        "é" * 128,
    ],
)
def test_a_path_that_could_leave_the_root_is_refused(path):
    assert ADAPTER.check_params(read("{path}", subfolders=True).endpoint, {"path": path})


@given(st.text("./\\ a", max_size=4), st.text("./\\ a", max_size=4), st.booleans())
def test_values_stay_below_the_endpoints_folder(one, two, subfolders):
    with suppress(InvalidInput):
        steps = steps_of(read("in/{one}{two}", subfolders=subfolders).endpoint, {"one": one, "two": two})
        assert posixpath.normpath("/".join(steps)) == f"in/{one}{two}" and (subfolders or len(steps) == 2)


def test_a_listings_last_step_may_be_left_out_but_not_be_empty():
    endpoint = listing("in/{folder}").endpoint

    assert [steps_of(endpoint, params) for params in ({}, {"folder": "a/"})] == [("in",), ("in", "a")]
    assert ADAPTER.check_params(endpoint, {"folder": ""}) and ADAPTER.check_params(endpoint, {"folder": "a/b"})


def test_of_writers_to_one_name_exactly_one_succeeds(driver, root):
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda number: driver.outcome(write("race/file", str(number))), range(8)))

    assert [str(at) for at, each in enumerate(outcomes) if isinstance(each, Reply)] == [
        (root / "race/file").read_text()
    ]


def test_a_replaced_file_keeps_its_permissions_and_a_pipe_is_not_opened(driver, root):
    (root / "private").touch(0o600)
    os.mkfifo(root / "pipe")

    driver.reply(write("private", overwrite=True))

    assert (root / "private").stat().st_mode & 0o777 == 0o600
    assert "not a file" in driver.error(read("pipe")).message


def test_text_is_read_in_its_encoding_or_the_cause_is_named(driver, root):
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "gb18030"):
        (root / encoding).write_bytes('{"订单": 1.10}\r\n'.encode(encoding))
        assert driver.reply(read(encoding, format="json", encoding=encoding)).value == {"订单": Decimal("1.10")}

    assert driver.reply(read("utf-8-sig")).value == '{"订单": 1.10}\r\n'
    assert all("not utf-8 text" in driver.error(read(name)).message for name in ("utf-16", "utf-16-le", "gb18030"))
    (root / "empty").touch()
    assert "is empty" in driver.error(read("empty", format="json")).message
    assert driver.error(write("narrow", "订单", encoding="latin-1")).code == "invalid_params"


def test_unfit_settings_are_refused_on_saving():
    assert "absolute path" in service_problems("files", root="drop")
    assert "absolute path" in service_problems("files", root="local://drop")
    assert "does not apply" in service_problems("files", root="/drop", region="north")
    assert "starts with a dot" in endpoint_problems("files", read("../{name}").endpoint, "name")
    assert "'content'" in endpoint_problems("files", write("a").endpoint)
    assert "encoding" in endpoint_problems("files", read("a", encoding="zip").endpoint)
    assert list(ADAPTER.check_action(write("a").endpoint, "read"))


def test_a_missing_driver_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    monkeypatch.delitem(sys.modules, "registry.adapters.files.s3", raising=False)
    monkeypatch.delattr("registry.adapters.files.s3", raising=False)

    assert 'pip install ".[files]"' in service_problems("files", root="s3://finance")


def test_only_the_host_changes_which_local_files_a_tool_reaches(store, subject):
    cast.configure(**manifest_of("files", subject, {"tool": read("order")}))

    with pytest.raises(InvalidInput, match="only `reach apply`"):
        cast.configure(
            Author.of(cast.person("ada", "admin")), **manifest_of("files", subject, {"tool": read("secret")})
        )


def test_the_gateways_own_files_are_out_of_reach_under_a_root_that_holds_them(store, tmp_path):
    (home := tmp_path / "reach").mkdir()
    (home / "reach.sqlite3").write_text("the store")
    (tmp_path / "note").write_text("open")
    refused = {"list": listing("reach"), "read": read("reach/reach.sqlite3")}
    refused["write"] = write("reach/reach.sqlite3", overwrite=True)

    with override_settings(REACH_HOME=home):
        gate = Gate("files", Subject({"root": str(tmp_path)}, None), refused | {"beside": read("note")})

        assert all("gateway's own folder" in str(gate.call(name)["error"]) for name in refused)
        assert gate.call("beside")["result"] == "open"
    assert (home / "reach.sqlite3").read_text() == "the store"
