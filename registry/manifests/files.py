"""Reads manifest files into items for `apply_changes`, and writes the registry back as one."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from django.conf import settings

from reach_base import exact_json, exact_yaml
from reach_base.problems import InvalidInput, Problem, invalid, printable, raise_if_any, suggestion
from registry.manifests.kinds import KINDS
from registry.manifests.writer import Item

SUFFIXES = (".yaml", ".yml", ".json")


def read_manifests(paths: Iterable[Path]) -> list[Item]:
    """Read these files and folders. Raises `InvalidInput` with the problems of every file."""
    items: list[Item] = []
    problems: list[Problem] = []
    for path in _files(paths):
        try:
            items += [item for manifest in _parse(path) for item in items_of(manifest, f"{path}: ")]
        except InvalidInput as error:
            problems += [problem.under(f"{path}: ") for problem in error.problems]
    raise_if_any(problems)
    return items


def manifests_in(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """List a folder's manifests, following links. An unreadable folder is an error, or its entries would be pruned."""
    if (real := folder.resolve()) in above:
        return []
    try:
        # Editors and tools keep their own files under such names.
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
        folders = {path for path in paths if path.is_dir()}
    except OSError as error:
        raise InvalidInput(Problem(str(folder), f"cannot be read: {error.strerror}")) from None
    files = [path for path in paths if path not in folders and path.suffix.lower() in SUFFIXES]
    return files + [file for inner in sorted(folders) for file in manifests_in(inner, above | {real})]


def items_of(manifest: Any, origin: str = "") -> Iterator[Item]:
    """Split a parsed manifest into items. A lone capability counts as a manifest too."""
    if not isinstance(manifest, dict):
        raise invalid(f"must be a mapping with sections such as {', '.join(KINDS)}")
    if "name" in manifest or "endpoint_config" in manifest:
        yield Item(KINDS["capabilities"], manifest, origin)
        return
    raise_if_any(_section_problems(manifest))
    for section, entries in manifest.items():
        for index, entry in enumerate(entries or ()):
            yield Item(KINDS[section], entry, f"{origin}{section}[{index}]")


def export_manifest() -> dict[str, list[Any]]:
    sections = {section: [kind.document(row) for row in kind.rows()] for section, kind in KINDS.items()}
    return {section: entries for section, entries in sections.items() if entries}


def _files(paths: Iterable[Path]) -> list[Path]:
    files: dict[str, Path] = {}
    for path in paths:
        found = manifests_in(path) if os.path.isdir(path) else [path]
        if not found:
            raise InvalidInput(Problem(str(path), "holds no .yaml, .yml or .json file"))
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _parse(path: Path) -> list[Any]:
    try:
        with path.open("rb") as file:
            data = file.read(settings.REACH_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise invalid(f"cannot be read: {error.strerror}") from None
    if len(data) > settings.REACH_MAX_FILE_BYTES:
        raise invalid(f"is larger than the limit of {settings.REACH_MAX_FILE_BYTES:,} bytes")
    documents = [exact_json.loads_strict(data)] if path.suffix.lower() == ".json" else exact_yaml.load_all(data)
    # A file that was truncated by accident must not read as "prune everything it held".
    if all(document is None for document in documents):
        raise invalid("is empty")
    return [document for document in documents if document is not None]


def _section_problems(manifest: dict[str, Any]) -> Iterator[Problem]:
    for section, entries in manifest.items():
        if section not in KINDS:
            hint = suggestion(section, KINDS) or f"; the sections are {', '.join(KINDS)}"
            yield Problem(printable(section), f"is not a known section{hint}")
        elif not isinstance(entries, list | None):
            yield Problem(section, "must be a list")
