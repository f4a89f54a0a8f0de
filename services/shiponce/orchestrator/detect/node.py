"""The rules for Node.js."""

import json
from typing import Any

from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.plans import (
    BuildCommand,
    InstallCommand,
    ProcessPlan,
    Setup,
    StaticSitePlan,
    Toolchain,
)
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed


def _package(source: Source) -> dict[str, Any]:
    if not (name := source.find("package.json")):
        return {}
    if name != "package.json":
        raise BuildFailed(f"npm cannot find {name}. Rename it to package.json, in lower case.")
    try:
        package = json.loads(source.read(name))
    except (ValueError, RecursionError) as error:
        raise BuildFailed(f"package.json is not valid JSON: {error}. Correct it and publish again.") from error
    if not isinstance(package, dict) or not isinstance(package.get("scripts", {}), dict):
        raise BuildFailed('package.json must be an object, such as {"scripts": {"build": "vite build"}}. Correct it.')
    return package


def _build(source: Source) -> tuple[BuildCommand, ...]:
    return (BuildCommand("npm run build"),) if _package(source).get("scripts", {}).get("build") else ()


def _setup(source: Source) -> Setup | None:
    if not source.find("package.json"):
        return None
    install = InstallCommand("npm install --include=dev --no-audit --no-fund")
    return Setup(toolchains=(Toolchain("node"),), install=(install,), build=_build(source))


def _server(source: Source) -> ProcessPlan | None:
    if not _package(source).get("scripts", {}).get("start"):
        return None
    return ProcessPlan(detected="a Node.js server", origin="package.json", start="npm start")


def _site(source: Source) -> StaticSitePlan | None:
    build = _build(source)
    return StaticSitePlan(detected="a static site", origin="package.json", build=build) if build else None


def _advice(source: Source) -> str | None:
    if not source.find("package.json"):
        return None
    return 'package.json has no "start" or "build" script. Add one, or a shiponce.toml that says what to serve.'


ECOSYSTEM = Ecosystem(_setup, _server, _site, _advice)
