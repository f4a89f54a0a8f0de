"""The rules for MkDocs."""

import re

from shiponce.orchestrator.detect import python_install
from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.plans import BuildCommand, InstallCommand, Setup, StaticSitePlan
from shiponce.orchestrator.detect.source import Source

_CONFIGURATION = ("mkdocs.yml", "mkdocs.yaml")
_REQUIREMENTS = ("docs/requirements.txt", "requirements-docs.txt", "requirements/docs.txt")
_ADVICE = "Read its output in the log. If a theme or plugin is not installed, list its package in requirements.txt."


def _setup(source: Source) -> Setup | None:
    return Setup(toolchains=(python_install.python_toolchain(source),)) if source.find(*_CONFIGURATION) else None


def _site(source: Source) -> StaticSitePlan | None:
    if not (file := source.find(*_CONFIGURATION)):
        return None
    # mkdocs.yml names themes and plugins, but not their packages, so only the best-known ones are installed.
    text = source.peek(file)
    packages = ["mkdocs<2"]  # Version 2 reads another kind of configuration.
    if re.search(r"""^[ \t]*(name|theme):[ \t]*["']?material\b""", text, re.M):
        packages.append("mkdocs-material")
    if "pymdownx." in text:
        packages.append("pymdown-extensions")
    install = python_install.add_packages(source, *packages)
    if name := next(filter(source.is_file, _REQUIREMENTS), ""):
        own = python_install.requirements_file(source, name)
        install += (InstallCommand(own.command, inputs=own.inputs, creates=(".venv",)),)
    return StaticSitePlan(
        detected="an MkDocs site",
        origin=file,
        install=install,
        build=(BuildCommand(f"mkdocs build --config-file {file} --site-dir site", advice=_ADVICE),),
        output="site",
        many_pages=True,
    )


ECOSYSTEM = Ecosystem(_setup, site=_site)
