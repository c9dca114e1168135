"""Runs pip or uv, if anything is missing."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Mapping
from urllib.parse import unquote, urlsplit

from sagemaker_runtime import log, masking
from sagemaker_runtime.errors import (
    CommandError,
    InstallModuleError,
    InstallRequirementsError,
    missing_extra,
)
from sagemaker_runtime.job import machine
from sagemaker_runtime.job.plan import Execute, LaunchPlan
from sagemaker_runtime.source import fetch, installed, journal, pipconfig
from sagemaker_runtime.source.needs import Needs

REPOSITORY_VARIABLE = "CA_REPOSITORY_ARN"


def install(needs: Needs, code: Path, installer: str, execute: Execute) -> None:
    options = pipconfig.read(os.environ)
    target = journal.site_packages()
    with journal.exclusive(target):
        if installed.are_met(needs, code, options.get("constraint", "").split()):
            log.info("The requirements are already met.")
            return
        if os.environ.get(REPOSITORY_VARIABLE) and (needs.files or needs.requirements):
            options["index-url"] = _codeartifact_index(code, execute)
        *first_tries, last_resort = _plans(needs, code, installer, options)
        error_class = InstallModuleError if needs.projects else InstallRequirementsError
        with journal.installing(target):
            for plan in first_tries:
                try:
                    _run(plan, error_class, execute)
                    return
                except CommandError as error:
                    if error.exit_code > 128:
                        raise
                    log.warning("uv failed, so pip takes over.")
            _run(last_resort, error_class, execute)


def _run(plan: LaunchPlan, error_class: type[CommandError], execute: Execute) -> None:
    log.info(f"Installing: {masking.mask_command(plan.argv)}")
    execute(plan, error_class)


def _plans(
    needs: Needs, code: Path, installer: str, options: Mapping[str, str]
) -> list[LaunchPlan]:
    """The installers to try, in order."""
    index = {"PIP_INDEX_URL": options["index-url"]} if "index-url" in options else {}
    argv = [sys.executable, "-m", "pip", "install", *needs.arguments]
    pip = LaunchPlan(argv, {"PIP_NO_INPUT": "1", **index}, code, "masked")
    program = machine.find_program("uv")
    if program is None and installer == "uv":
        raise missing_extra("sagemaker_runtime_installer=uv", "uv")
    if program is None or installer == "pip":
        return [pip]
    unknown = ", ".join(pipconfig.unknown_to_uv(options))
    if unknown and installer == "auto":
        log.info(f"Using pip, since uv cannot be given these options of pip's: {unknown}.")
        return [pip]
    if unknown:
        log.warning(f"uv does not get these options of pip's: {unknown}.")
    arguments, env = pipconfig.for_uv(options, os.environ)
    argv = [program, "pip", "install", "--python", sys.executable, *arguments, *needs.arguments]
    uv = LaunchPlan(argv, env, code, "masked")
    return [uv] if installer == "uv" else [uv, pip]


def _codeartifact_index(code: Path, execute: Execute) -> str:
    url = fetch.ask_helper(execute, code, "source.codeartifact", os.environ[REPOSITORY_VARIABLE])
    masking.hide(unquote(urlsplit(url).password or ""))
    return url
