"""What the files adapter must do on every kind of root, beyond the contract."""

import hashlib
import uuid
from dataclasses import replace
from types import SimpleNamespace

from reach_base.deadline import Deadline
from reach_base.files.content import File
from registry.adapters.base import Attempt
from tests.support.contract import Contract
from tests.support.stored_files import SCAN
from tests.support.subjects import REPLY_CAP, SECRET, Case


def write(path, content="text", **fields):
    return Case({"operation": "write", "path": path} | fields, {"content": content})


def read(path, params=None, **fields):
    return Case({"operation": "read", "path": path} | fields, params or {})


def listing(path, params=None, **fields):
    return Case({"operation": "list", "path": path} | fields, params or {})


def with_cases(driver):
    """Puts the contract's files under the root, and returns the subject with its cases."""

    def echo(format_):
        endpoint = write("echo", format=format_, overwrite=True, content_from="value").endpoint
        return Case(endpoint, pick=lambda _: driver.reply(read("echo", format=format_)).value)

    for name, content in {"order": "shipped", "large": "x" * (REPLY_CAP + 1), "secret": SECRET}.items():
        driver.reply(write(name, content))
    return replace(
        driver.subject,
        success=replace(read("order"), expect="shipped"),
        bad_parameter=read("{name}", {"name": "../order"}, subfolders=True),
        refusal=replace(write("order"), expect="already exists"),
        oversized=read("large"),
        text=echo("text"),
        numbers=echo("json"),
        leaks=(read("secret"),) if driver.subject.credential else (),
    )


class FilesContract(Contract):
    adapter = "files"

    def test_a_file_is_replaced_only_when_that_is_allowed(self, driver):
        path = f"{uuid.uuid4().hex}/new/file.txt"

        assert driver.reply(write(path, "één")).value == {"path": path, "size": 5}
        assert driver.error(write(path, "two")).code == "file_exists"
        assert driver.reply(read(path)).value == "één"
        driver.reply(write(path, "", overwrite=True))
        assert driver.reply(read(path)).value == ""
        assert driver.error(read(path + "x")).code == "file_not_found"

    def test_a_large_file_is_written_and_read_in_pieces(self, driver):
        path, content, received = f"{uuid.uuid4().hex}.bin", SCAN * 2, []
        file = File(len(content), lambda: iter([SCAN, SCAN]), "a", "a/b", hashlib.sha256(content).hexdigest())
        writer = SimpleNamespace(write=received.append, finish=lambda: {"size": sum(map(len, received))})

        def execute(case, **files):
            adapter = driver.adapter(driver.subject.config)
            login = driver.login(adapter, driver.subject.credential)
            return adapter.execute(Attempt(case.endpoint, case.params, Deadline.after(60), False, login, **files)).value

        written = execute(write(path, "AAAA", format="binary"), streamed={"AAAA": file})
        fetched = execute(read(path, format="binary"), open_writer=lambda *_: writer)

        assert written["size"] == fetched["size"] == len(content) > REPLY_CAP
        assert b"".join(received) == content and max(map(len, received)) < len(content)

    def test_odd_names_and_bytes_survive_and_a_listing_continues(self, driver):
        folder, names = uuid.uuid4().hex, ["-l", "a b+c%2F?#*&.txt", "sub.txt", "sub/", "~", "订单 -> é"]
        for name in names:
            case = write(f"{folder}/{{name}}", "AP8QDQo=", format="binary", subfolders=True)
            driver.reply(replace(case, params=case.params | {"name": name.replace("/", "/inner")}))

        first = driver.reply(listing(folder, max_entries=4))
        rest = driver.reply(listing(folder, {"after": first.value[-1]["name"]}, max_entries=4))

        assert [entry["name"] for entry in first.value + rest.value] == names
        assert (bool(first.truncated), rest.truncated) == (True, None)
        assert [(entry["type"], entry["size"]) for entry in first.value[2:]] == [("file", 5), ("folder", None)]
        assert first.value[0]["modified"].endswith("+00:00")
        for name in (names[1], names[-1]):
            assert driver.reply(read(f"{folder}/{{name}}", {"name": name}, format="binary")).value["data"] == "AP8QDQo="


class FolderContract(FilesContract):
    """For roots that can hold links. The fixture `root` is the same folder, seen from this machine."""

    def test_no_link_is_followed_or_replaced(self, driver, root):
        (outside := root.parent / "outside").mkdir()
        (outside / "private").write_text("private")
        (links := root / "links").mkdir()
        (links / "folder").symlink_to(outside)
        (links / "file").symlink_to(outside / "private")
        (links / "dangling").symlink_to(outside / "made")
        cases = [read("links/file"), read("links/folder/private"), listing("links/folder"), write("links/folder/a/b")]
        cases += [write(f"links/{name}", overwrite=True) for name in ("file", "dangling")]

        assert {driver.error(case).code for case in cases} == {"link_refused"}

        assert {entry["type"] for entry in driver.reply(listing("links")).value} == {"link"}
        assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("private", "private")]

    def test_a_write_leaves_only_its_file_and_hidden_ones_are_not_listed(self, driver, root):
        driver.reply(write("tidy/file"))
        driver.error(write("tidy/file"))
        assert [each.name for each in (root / "tidy").iterdir()] == ["file"]

        (root / "tidy/.env").touch()
        assert [entry["name"] for entry in driver.reply(listing("tidy")).value] == ["file"]
        assert "not a file" in driver.error(write("tidy", overwrite=True)).message
        assert "not a folder" in driver.error(read("tidy/file/inner")).message
