"""The rules for a Rust crate or workspace."""

import fnmatch
import re
import shlex

from shiponce.orchestrator.detect import server_code
from shiponce.orchestrator.detect.ecosystem import Ecosystem
from shiponce.orchestrator.detect.plans import BuildCommand, ProcessPlan, Setup, Toolchain
from shiponce.orchestrator.detect.shiponce_toml import line
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.detect.toml_files import list_at, read_toml, table_at, text_at

_MAX_MEMBERS = 100
# An app whose commands match this needs Rust.
_USES_RUST = r"\b(cargo|wasm-pack|napi)\b|\btarget/"


def _setup(source: Source) -> Setup | None:
    if not source.is_file("Cargo.toml") or server_code.is_beside_the_app(source, ".rs", _USES_RUST):
        return None
    build = (BuildCommand(_build_command(source)),) if _programs(source) else ()
    return Setup(toolchains=(_toolchain(source),), build=build)


def _server(source: Source) -> ProcessPlan | None:
    programs = _programs(source)
    if programs and (default := text_at(read_toml(source, "Cargo.toml"), "package.default-run")) in programs:
        programs = [default]
    if len(programs) != 1 or not _setup(source) or server_code.is_site_without_server(source, ".rs"):
        return None
    return ProcessPlan(detected="a Rust server", origin="Cargo.toml", start=_binary(programs[0]))


def _advice(source: Source) -> str | None:
    if not source.is_file("Cargo.toml"):
        return None
    if not (programs := _programs(source)):
        return "The Rust crate has no program. Add a src/main.rs that listens on $PORT."
    choices = " or ".join(line("start", _binary(name)) for name in programs[:5])
    return (
        f"The Rust crate has several programs. Add a shiponce.toml with {line('build', _build_command(source))} and "
        f"one of {choices}"
    )


def _toolchain(source: Source) -> Toolchain:
    for file in ("rust-toolchain.toml", "rust-toolchain"):
        if text := source.peek(file, 4096).strip():
            # The file is either TOML, or only the name of a version.
            channel = text_at(read_toml(source, file), "toolchain.channel") if "[" in text else text
            return Toolchain("rust", channel, file)
    manifest = read_toml(source, "Cargo.toml")
    oldest = text_at(manifest, "package.rust-version") or text_at(manifest, "workspace.package.rust-version")
    return Toolchain("rust", f">={oldest}", "Cargo.toml") if oldest else Toolchain("rust")


def _build_command(source: Source) -> str:
    is_workspace = "workspace" in read_toml(source, "Cargo.toml")
    return "cargo build --release --target-dir target" + (" --workspace" if is_workspace else "")


def _binary(name: str) -> str:
    return shlex.quote(f"target/release/{name}")


def _programs(source: Source) -> list[str]:
    """Returns the names of the programs that Cargo builds, in the root's crate and the workspace's members."""
    if not source.is_file("Cargo.toml"):
        return []
    patterns = [each for each in list_at(read_toml(source, "Cargo.toml"), "workspace.members") if isinstance(each, str)]
    manifests = [path for path in source.files if path.endswith("/Cargo.toml")][:_MAX_MEMBERS]
    globs = [f"{pattern[:200].rstrip('/')}/Cargo.toml" for pattern in patterns[:_MAX_MEMBERS]]
    members = [
        path.removesuffix("Cargo.toml") for path in manifests if any(fnmatch.fnmatchcase(path, each) for each in globs)
    ]
    return list(dict.fromkeys(name for folder in ["", *members] for name in _programs_of_crate(source, folder)))


def _programs_of_crate(source: Source, folder: str) -> list[str]:
    """Returns its [[bin]] entries, and those that Cargo infers. `folder` is empty, or ends with a slash."""
    manifest = read_toml(source, f"{folder}Cargo.toml")
    if not table_at(manifest, "package"):
        return []
    listed = [each for each in list_at(manifest, "bin") if isinstance(each, dict)]
    names = [text_at(each, "name") for each in listed]
    listed_paths = {text_at(each, "path").removeprefix("./") for each in listed}
    if "src/main.rs" not in listed_paths and source.is_file(f"{folder}src/main.rs"):
        names.append(text_at(manifest, "package.name"))
    for path in source.files:
        found = path.startswith(folder) and re.fullmatch(r"src/bin/([^/]+)(/main)?\.rs", path[len(folder) :])
        if found and found[0] not in listed_paths:
            names.append(found[1])
    return [name for name in names if name]


ECOSYSTEM = Ecosystem(_setup, _server, advice=_advice)
