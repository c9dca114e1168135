"""Are the requirements met already? Whatever is in doubt is left to the installer."""

from __future__ import annotations

import os
import re
from importlib import metadata
from pathlib import Path
from typing import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sagemaker_runtime import textfiles
from sagemaker_runtime.errors import ClientError
from sagemaker_runtime.source.needs import Needs

_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(\S+)")
_ONLY_WHERE_TO_LOOK = re.compile(
    r"-[if]|--(?:(?:extra-)?index-url|find-links|trusted-host|no-index|pre\b|prefer-|(?:no|only)-bin)"
)


def are_met(needs: Needs, code: Path, constraint_files: Iterable[str]) -> bool:
    if needs.projects:
        return False
    try:
        listed = [(Requirement(text), False) for text in needs.requirements]
        for file in needs.files:
            listed += _read(code / file, is_constraint=False)
        for file in constraint_files:
            listed += _read(code / file, is_constraint=True)
        applying = [each for each in listed if _applies(each[0], [""])]
        wanted = [requirement for requirement, is_constraint in applying if not is_constraint]
        return _are_installed(wanted, [each for each, is_constraint in applying if is_constraint])
    except (ValueError, ClientError, RecursionError, metadata.PackageNotFoundError):
        return False


def _read(path: Path, is_constraint: bool) -> Iterator[tuple[Requirement, bool]]:
    text = re.sub(r"(?m)(?:^|[ \t])#.*", "", textfiles.read_text(path)).replace("\\\n", " ")
    for line in filter(None, map(str.strip, text.split("\n"))):
        if include := _INCLUDE.fullmatch(line):
            yield from _read(path.parent / include[2], is_constraint or "-c" in include[1])
        elif not _ONLY_WHERE_TO_LOOK.match(line):
            yield Requirement(re.sub(r"\s--hash[=\s]\S+", "", line)), is_constraint


def _applies(requirement: Requirement, extras: Iterable[str]) -> bool:
    marker = requirement.marker
    return marker is None or any(marker.evaluate({"extra": extra}) for extra in extras)


def _are_installed(wanted: list[Requirement], constraints: list[Requirement]) -> bool:
    """Follow dependencies too: a package can be present while one of its own is not."""
    seen = set()
    while wanted:
        requirement = wanted.pop()
        name = canonicalize_name(requirement.name)
        version, requires = _installed(name)
        limits = [requirement, *(c for c in constraints if canonicalize_name(c.name) == name)]
        if any(each.url or not each.specifier.contains(version, True) for each in limits):
            return False
        extras = {"", *requirement.extras}
        if (name, frozenset(extras)) not in seen:
            seen.add((name, frozenset(extras)))
            relevant = (text for text in requires if requirement.extras or "extra ==" not in text)
            wanted += [each for each in map(Requirement, relevant) if _applies(each, extras)]
    return True


def _installed(name: str) -> tuple[str, list[str]]:
    distribution = metadata.distribution(name)
    location = str(distribution.locate_file(""))
    if not distribution.version or not os.path.exists(location):
        raise metadata.PackageNotFoundError(name)
    return distribution.version, distribution.requires or []
