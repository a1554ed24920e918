"""`reach import`: make draft capabilities from an API's description, or by asking a service."""

import re
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from reach_base import exact_json, exact_yaml
from reach_base.problems import InvalidInput, Problem, printable, raise_if_any, suggestion
from reach_site.management.base import ReachCommand
from registry.adapters import adapter_class
from registry.changes import describe_outcome
from registry.importers import Candidate, Preview, Standing, import_operations, preview, read_file
from registry.importers.formats import discoverable_adapters
from registry.importers.readers.sql import EVERY, Choice, tables_in_words
from registry.models import Credential
from registry.roles import Author

_DATABASE_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite)(\+\w+)?://")


class Command(ReachCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "source", metavar="SOURCE", nargs="?", help="a description's file or URL; left out, the service is asked"
        )
        parser.add_argument("--service", required=True, metavar="NAME", help="the service, created if it is new")
        parser.add_argument("--base-url", default="", metavar="URL", help="its address, if not the description's")
        parser.add_argument(
            "--adapter", choices=discoverable_adapters(), help="SOURCE is a running service of this kind"
        )
        parser.add_argument("--activate", action="store_true", help="make the drafts active")
        parser.add_argument(
            "--accept-reads", action="store_true", help="import as reads the tools that an MCP server calls read-only"
        )
        parser.add_argument(
            "--only",
            action="append",
            default=[],
            metavar="PATTERN",
            help="import only this name, tag or 'GET /path'; * matches anything; may be repeated",
        )
        parser.add_argument(
            "--table",
            action="append",
            default=[],
            metavar="NAME[:COLUMNS]",
            help="for a database: open this table's columns, or only those listed, as in staff:id,name; "
            "NAME:* includes columns added later, and * is every table; may be repeated",
        )
        parser.add_argument("--dry-run", action="store_true", help="print the difference and change nothing")

    def handle(self, *, service: str, activate: bool, only: list[str], dry_run: bool, **options: Any) -> None:
        source, base_url, adapter = options["source"], options["base_url"], options["adapter"] or ""
        adapter = adapter or ("sql" if _DATABASE_URL.match(source or base_url) else "")
        author, tables = Author.host(), _chosen_tables(options["table"])
        console, columns = Console(stderr=True), (*Progress.get_default_columns()[:2], MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            step = bar.add_task("Reading", total=None)
            content = source if source is None or re.match(r"[\w+]+://", source) else read_file(Path(source))
            track = partial(bar.track, task_id=step)
            found = preview(author, content, service, base_url=base_url, adapter=adapter, tables=tables, track=track)
            found = found.with_reads_accepted() if options["accept_reads"] else found
            listed = _matching(found.candidates, only)
            if not (keys := [candidate.key for candidate in listed if candidate.entry]):
                reasons = (Problem(one.key, one.reason or "is gone from the source") for one in listed)
                raise InvalidInput(Problem("", "no operation can be imported"), *reasons)
            bar.add_task("Saving", total=None)
            outcome = import_operations(author, found, keys, activate=activate, dry_run=dry_run)
        self.say(f"{printable(found.title) or service} ({found.format}) at {found.base_url or 'this host'}")
        self.say(describe_outcome(outcome))
        self.say(
            "\n".join([*_remarks(listed), *_paging(listed), _totals(listed), *_next_steps(found, listed, activate)])
        )
        if dry_run:
            self.say("This was a dry run, so nothing was changed.")


def _chosen_tables(given: list[str]) -> Choice:
    chosen: dict[str, list[str] | str | None] = {}
    for text in given:
        name, colon, listed = (part.strip() for part in text.partition(":"))
        columns = list(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
        if name in chosen or (colon and not columns):
            raise InvalidInput(Problem("--table", f"give {printable(name)} once, alone or with all its open columns"))
        chosen[name] = EVERY if columns == [EVERY] else columns or None
    return chosen


def _matching(candidates: list[Candidate], patterns: list[str]) -> list[Candidate]:
    def matches(candidate: Candidate, pattern: str) -> bool:
        labels = (candidate.name, candidate.key, *candidate.draft.get("tags", ()))
        return any(label == pattern or fnmatchcase(label.lower(), pattern.lower()) for label in labels)

    names = [candidate.name for candidate in candidates]
    raise_if_any(
        Problem("--only", f"no operation matches '{printable(pattern)}'{suggestion(pattern, names)}")
        for pattern in patterns
        if not any(matches(candidate, pattern) for candidate in candidates)
    )
    return [one for one in candidates if not patterns or any(matches(one, pattern) for pattern in patterns)]


def _remarks(candidates: list[Candidate]) -> Iterator[str]:
    for one in candidates:
        for conflict in one.conflicts:
            yield f"Conflict in {one.name}, {conflict.field}: kept {conflict.kept}; the source has {conflict.source}"
        if one.standing in (Standing.NEW, Standing.CHANGED):
            yield from (f"Note on {one.name}: {note}." for note in one.notes)
        elif one.standing is Standing.GONE:
            yield f"Gone from the source, and kept here: {one.name} ({one.key})"
        elif one.standing is Standing.SKIPPED:
            yield f"Skipped {one.key}: {one.reason}."


def _paging(candidates: list[Candidate]) -> Iterator[str]:
    """Say how the lists seem to be paged, in one line for each way."""
    names = defaultdict(list)
    for one in candidates:
        if one.paging and one.standing in (Standing.NEW, Standing.CHANGED):
            names[one.paging].append(one.name)
    return (f"Pages are followed {how}, in: {', '.join(listed)}." for how, listed in names.items())


def _totals(candidates: list[Candidate]) -> str:
    counts = Counter(candidate.standing for candidate in candidates)
    totals = ", ".join(f"{counts[standing]} {standing}" for standing in Standing if counts[standing])
    return f"Operations: {totals}."


def _next_steps(found: Preview, listed: list[Candidate], activate: bool) -> Iterator[str]:
    if tables := listed[0].draft.get("endpoint_config", {}).get("tables"):
        yield f"Open to these tools: {tables_in_words(tables)}."
    if found.credential and not Credential.objects.filter(service__name=found.service).exists():
        login = printable(exact_json.dumps_text(found.credential), 400)
        yield f"The service has no credential yet. Its description asks for {login}."
        yield from _credential_steps(found, found.credential)
    if reads := [candidate.name for candidate in listed if candidate.offered_as_read]:
        yield f"The server calls these read-only, and they are writes until you accept that: {', '.join(reads)}."
        yield "To accept it, run this again with --accept-reads. A read may be retried, and needs only a read grant."
    if not activate and any(candidate.standing is Standing.NEW for candidate in listed):
        yield "New capabilities are drafts, which agents cannot call. Activate them in the console, or with --activate."


def _credential_steps(found: Preview, credential: dict[str, Any]) -> Iterator[str]:
    """Print the credential as a manifest, with a blank for each setting that a description cannot know."""
    variable = f"{found.service.upper().replace('-', '_')}_SECRET"
    required = adapter_class(found.adapter).credential_schemas.get(credential["type"], {}).get("required", ())
    known = {name: printable(value, 400) for name, value in credential["config"].items() if value}
    blanks = {name: "" for name in required if name not in known}
    entry: dict[str, Any] = {
        "name": f"{found.service[:58]}-login",
        "service": found.service,
        "type": credential["type"],
    }
    entry |= {"secret_env": variable} | ({"config": known | blanks} if known or blanks else {})
    fill = f"fill in {' and '.join(blanks)}, " if blanks else ""
    yield f"Save this as a file, {fill}set {variable} to the secret, and run `reach apply FILE` and `reach doctor`:"
    yield f"\n{exact_yaml.dump({'credentials': [entry]})}"
