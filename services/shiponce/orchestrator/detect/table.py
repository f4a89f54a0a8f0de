"""The order in which the rules are tried. The first that matches decides how the app is served."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shiponce.orchestrator.detect import (
    go,
    hugo,
    mkdocs,
    node,
    procfile,
    python,
    release_and_data,
    rust,
    server_code,
    shiponce_toml,
    unbuilt_pages,
    unused_files,
)
from shiponce.orchestrator.detect.plans import BuildPlan, ContainerPlan, ProcessPlan, Setup, StaticSitePlan
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed

ECOSYSTEMS = (
    node.ECOSYSTEM,
    python.ECOSYSTEM,
    go.ECOSYSTEM,
    rust.ECOSYSTEM,
    hugo.ECOSYSTEM,
    mkdocs.ECOSYSTEM,
)

# Each wrong name, with the right one. Windows adds .txt to a new text file, and then hides it.
_MISNAMED = {
    "shiponce.tml": "shiponce.toml",
    **{f"{name}.txt": name for name in ("shiponce.toml", "Dockerfile", "Procfile", "package.json")},
}


def plan_for(root: Path) -> BuildPlan:
    """Returns the plan for the source in `root`, or raises BuildFailed naming the file to fix. It does blocking I/O."""
    source = Source(root)
    settings_file = source.find("shiponce.toml")
    settings = shiponce_toml.read_settings(source) if settings_file else {}
    if not settings_file:
        plan = _detect(source)
    elif shiponce_toml.only_adds_to_detection(settings):
        plan = shiponce_toml.add_to_detected(_detect(Source(root, without=settings_file)), settings)
    else:
        plan = shiponce_toml.plan(source, settings, lambda: _setup_for(source))
    plan = release_and_data.add(source, plan, settings.get("release", ""), settings.get("data", ""))
    notes = unused_files.notes(source, plan)
    if not isinstance(plan, StaticSitePlan):
        notes += server_code.notes_for_server(source, plan.data)
    return replace(plan, notes=plan.notes + notes)


def settings_for(root: Path, plan: BuildPlan) -> str:
    """Returns the text of a shiponce.toml that gives the source in `root` this plan. It does blocking I/O."""
    runs_commands = plan.commands or isinstance(plan, ProcessPlan)
    return shiponce_toml.text_of(plan, _setup_for(Source(root)) if runs_commands else Setup())


def _setup_for(source: Source) -> Setup:
    """Returns the toolchains and commands of all the source's ecosystems, merged into one setup."""
    # Node.js is installed last, because a package's install scripts may call the other languages' programs.
    setups: Sequence[Setup] = [setup for each in reversed(ECOSYSTEMS) if (setup := each.setup(source))]
    return Setup(
        toolchains=tuple(dict.fromkeys(toolchain for setup in setups for toolchain in setup.toolchains)),
        install=tuple(command for setup in setups for command in setup.install),
        # Node.js is built first, because a compiled server may embed the front end.
        build=tuple(command for setup in reversed(setups) for command in setup.build),
        environment={name: value for setup in setups for name, value in setup.environment.items()},
        notes=tuple(note for setup in setups for note in setup.notes),
    )


def _detect(source: Source) -> BuildPlan:
    """Returns the plan for a source that has no shiponce.toml."""
    # Without this check, a server with a misnamed Procfile beside an index.html would be served as static files.
    for wrong, proper in _MISNAMED.items():
        if not source.find(proper) and (misnamed := source.find(wrong)):
            raise BuildFailed(f"The source has {misnamed}. Rename it to {proper}; Windows may be hiding its extension.")
    if name := source.find("Dockerfile"):
        return ContainerPlan(detected="a container", origin=name, dockerfile=name)
    # Servers come before sites, because a server often has a front end that would match as a site too.
    servers, sites = [each.server for each in ECOSYSTEMS], [each.site for each in ECOSYSTEMS]
    for rule in (procfile.server, *servers, *sites):
        if plan := rule(source):
            if isinstance(plan, StaticSitePlan):
                plan = replace(plan, notes=plan.notes + server_code.notes_for_site(source))
            return _with_setup(plan, _setup_for(source))
    if source.find("index.html") == "index.html":  # `find` ignores case, but the gateway does not.
        server_code.refuse_if_private(source)
        notes = node.notes_for_plain_site(source) + unbuilt_pages.notes(source)
        return StaticSitePlan(detected="a static site", origin="index.html", output=".", notes=notes)
    raise BuildFailed(_explain_unrecognised_source(source))


def _with_setup(plan: ProcessPlan | StaticSitePlan, setup: Setup) -> BuildPlan:
    return replace(
        plan,
        toolchains=tuple(dict.fromkeys(setup.toolchains + plan.toolchains)),
        install=setup.install + plan.install,
        build=setup.build + plan.build if isinstance(plan, ProcessPlan) else plan.build,
        environment={**setup.environment, **plan.environment},
        notes=setup.notes + plan.notes,
    )


def _explain_unrecognised_source(source: Source) -> str:
    for ecosystem in ECOSYSTEMS:
        if advice := ecosystem.advice(source):
            return advice
    if found := source.find("index.html", "index.htm", "index.html.txt"):
        return f"The source has {found}, but no index.html. Rename it to exactly that."
    if source.without:
        return f'{source.without} does not say how to run the app, and no other file does. Add start = "its command".'
    listing = ", ".join(source.names[:10]) + (", …" if len(source.names) > 10 else "") or "nothing"
    return (
        "There is nothing to publish: the source's top folder needs an index.html, package.json, Procfile, Dockerfile "
        f"or shiponce.toml, and has {listing}. Add one, or publish the folder that has it."
    )
