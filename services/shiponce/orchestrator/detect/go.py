"""The rules for a Go module."""

import posixpath
import re
import shlex

from shiponce.orchestrator.detect import server_code
from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.plans import BuildCommand, ProcessPlan, Setup, Toolchain
from shiponce.orchestrator.detect.shiponce_toml import line
from shiponce.orchestrator.detect.source import Source

_MAX_FILES = 2000
_NOT_THE_SERVER = re.compile(r"(^|/)(vendor|testdata|examples?|tools|scripts|hack|_[^/]*)/|_test\.go$")
_SERVER_NAMES = ("server", "web", "api", "app")


def _setup(source: Source) -> Setup | None:
    if not source.is_file("go.mod") or server_code.is_beside_the_app(source, ".go", r"\b(go|hugo)\b|\bbin/"):
        return None
    # The `go` line is the oldest version that can build the module.
    oldest = re.search(r"^go[ \t]+([0-9.]+)", source.peek("go.mod"), re.M)
    return Setup(
        toolchains=(Toolchain("go", f">={oldest[1]}", "go.mod") if oldest else Toolchain("go"),),
        build=tuple(BuildCommand(_build_command(source, folder)) for folder in _programs(source)[:10]),
        # Go makes downloaded modules read-only, and their folders could then not be deleted.
        environment={"GOFLAGS": "-modcacherw -buildvcs=false"},
    )


def _server(source: Source) -> ProcessPlan | None:
    programs = _programs(source)
    if len(programs) > 1:
        programs = [folder for folder in programs if posixpath.basename(folder) in ("", *_SERVER_NAMES)]
    if len(programs) != 1 or not _setup(source) or server_code.is_site_without_server(source, ".go"):
        return None
    return ProcessPlan(detected="a Go server", origin="go.mod", start=_binary(source, programs[0]))


def _advice(source: Source) -> str | None:
    if not source.is_file("go.mod"):
        return None
    if not (programs := _programs(source)):
        return "The Go module has no program. Add a `package main` that listens on $PORT."
    choices = "; or ".join(
        f"{line('build', _build_command(source, folder))} and {line('start', _binary(source, folder))}"
        for folder in programs[:5]
    )
    return f"The Go module has several programs. Choose one in a shiponce.toml with {choices}"


def _programs(source: Source) -> list[str]:
    """Returns the folders of the module's `main` packages. The root is the empty string."""
    if not source.is_file("go.mod"):
        return []
    other_modules = tuple(path.removesuffix("go.mod") for path in source.files if path.endswith("/go.mod"))
    paths = [path for path in source.files if path.endswith(".go") and not _NOT_THE_SERVER.search(path)]
    found = []
    for path in paths[:_MAX_FILES]:
        text = source.peek(path, 8192)
        is_main = re.search(r"^package main\b", text, re.M)
        is_not_built = re.search(r"go:build (ignore|tools|mage|js|wasm|wasip1)", text)
        if is_main and not is_not_built and not path.startswith(other_modules):
            found.append(posixpath.dirname(path))
    return list(dict.fromkeys(found))


def _build_command(source: Source, folder: str) -> str:
    return f"go build -o {_binary(source, folder)} {shlex.quote(f'./{folder}' if folder else '.')}"


def _binary(source: Source, folder: str) -> str:
    """Returns the program's path, quoted for a shell. It has the name that `go install` gives, as Procfiles expect."""
    module = re.search(r'^module[ \t]+"?([\w./~-]+)', source.peek("go.mod"), re.M)
    # A program in the root is named after the module, without a major version such as /v2.
    path = folder or re.sub(r"/v[0-9]+$", "", module[1] if module else "server")
    return shlex.quote(f"bin/{posixpath.basename(path)}")


ECOSYSTEM = Ecosystem(_setup, _server, advice=_advice)
