"""Signed notes of where the chain ended, one a line. Kept outside the database, they show that it was rolled back."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from django.conf import settings
from django.utils import timezone

from audit.history import chain, sealing
from audit.history.entries import same_mac
from audit.history.faults import BATCH, Fault
from audit.models import Entry
from reach_base import exact_json
from reach_base.problems import InvalidInput, invalid
from reach_base.store.keyring import keyring
from reach_base.times import timestamp

# What was sealed since the last checkpoint is what a rollback can hide. At this rate a busy year takes 23 MB.
CHECKPOINT_SECONDS = 300
_MAX_LINE_BYTES = 1024
# How far back to look for the last whole line. A full disk can tear one after another.
_TAIL_BYTES = 65_536
_LINE_START = b'{"position":'


@dataclass(frozen=True)
class Checkpoint:
    position: int
    link: str
    at: str
    mac: str = ""

    def signed(self) -> "Checkpoint":
        key = keyring.signing_keys.at(self.position)
        return replace(self, mac=key.sign("checkpoint", exact_json.dumps([self.position, self.link, self.at])))

    def line(self) -> str:
        return exact_json.dumps_text(asdict(self))


def make_checkpoint() -> Checkpoint:
    """Seal what is waiting, and sign where the chain then ends."""
    sealing.seal()
    head = chain.current_head()
    if not chain.is_trusted(head):
        raise invalid("the record of where the history ends was altered; run `reach audit verify`")
    return Checkpoint(head.position, head.link, timestamp(timezone.now())).signed()


def keep_checkpoint() -> None:
    """Add a line to the configured file, if the history has grown and still agrees with the last one."""
    path: Path | None = settings.REACH_CHECKPOINT_FILE
    if path is None:
        return
    with path.open("a+b") as file:
        tail = _tail(file)
        last, unsigned = _last_in(tail, path)
        for each in unsigned:
            sealing.alert(str(each))
        if last and (fault := next(_faults_against([last]), None)):
            sealing.alert(str(fault))
            return
        checkpoint = make_checkpoint()
        if checkpoint.position > (last.position if last else 0):
            start = "" if not tail or tail.endswith(b"\n") else "\n"
            file.write(f"{start}{checkpoint.line()}\n".encode())
            file.flush()
            os.fsync(file.fileno())


def configured_files() -> list[Path]:
    """The configured file, once its first line has been written."""
    path: Path | None = settings.REACH_CHECKPOINT_FILE
    return [path] if path and path.exists() else []


def last_disagrees(path: Path) -> bool:
    """Whether the history contradicts a file's last checkpoint, which is enough to show a rollback."""
    with path.open("rb") as file:
        last, unsigned = _last_in(_tail(file), path)
    return bool(unsigned or (last and any(_faults_against([last]))))


def compare_with_file(path: Path) -> Iterator[tuple[int, list[Fault]]]:
    """For each batch of lines: how many checkpoints it held, and what is wrong."""
    with path.open("rb") as file:
        lines = enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1)
        while batch := list(islice(lines, BATCH)):
            keyring.refresh()
            parsed = {number: _parsed(line) for number, line in batch if not _is_torn(line)}
            signed = [checkpoint for checkpoint in parsed.values() if checkpoint]
            unsigned = [
                Fault(0, f"Line {number} of {path} is not a checkpoint signed by this installation.")
                for number, checkpoint in parsed.items()
                if checkpoint is None
            ]
            yield len(signed), [*unsigned, *_faults_against(signed)]


def _tail(file: BinaryIO) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return file.read()


def _last_in(tail: bytes, path: Path) -> tuple[Checkpoint | None, list[Fault]]:
    """The last signed checkpoint, and a fault if the file ends with something else."""
    # Another process may have signed the last line with a key that is new to this one.
    keyring.refresh()
    newest_first = [line for line in reversed(tail.splitlines()) if not _is_torn(line)]
    last = next(filter(None, map(_parsed, newest_first)), None)
    if newest_first and not _parsed(newest_first[0]):
        # As when the whole store was put back to before a rotation.
        return last, [Fault(0, f"The last line of {path} is not a checkpoint signed by this installation.")]
    return last, []


def _is_torn(line: bytes) -> bool:
    """Whether a crash cut this line short, or left zeros. Passing over it helps no forger, who could delete it."""
    text = line.strip(b"\0 \t\r\n")
    return _LINE_START.startswith(text[: len(_LINE_START)]) and not text.endswith(b"}")


def _parsed(line: bytes) -> Checkpoint | None:
    try:
        # A shell's `>>` continues a torn line.
        checkpoint = Checkpoint(**exact_json.loads(line[max(0, line.rfind(_LINE_START)) :]))
    except (InvalidInput, TypeError):
        return None
    return checkpoint if same_mac(checkpoint.signed().mac, checkpoint.mac) else None


def _faults_against(checkpoints: list[Checkpoint]) -> Iterator[Fault]:
    positions = [checkpoint.position for checkpoint in checkpoints]
    links = dict(Entry.objects.filter(position__in=positions).values_list("position", "link"))
    head = chain.current_head()
    pruned_position, pruned_link = (head.pruned_position, head.pruned_link) if chain.is_trusted(head) else (0, "")
    links[pruned_position] = pruned_link
    for checkpoint in checkpoints:
        position = checkpoint.position
        if position >= pruned_position and links.get(position) != checkpoint.link:
            what = "is not the one in" if position in links else "is missing, though it is in"
            yield Fault(position, f"Entry {position} {what} the checkpoint of {checkpoint.at}.")
