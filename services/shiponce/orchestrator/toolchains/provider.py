"""Gives a build the toolchains that its plan names: the host's where they suit it, and otherwise fetched ones."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from shiponce.orchestrator.detect import Toolchain
from shiponce.orchestrator.failures import BuildFailed, PlatformFailed
from shiponce.orchestrator.threads import in_thread
from shiponce.orchestrator.toolchains import fetch
from shiponce.orchestrator.toolchains.catalog import TOOLS, Tool, wanted_range
from shiponce.orchestrator.toolchains.store import ToolchainStore, fetch_environment, split_id
from shiponce.orchestrator.toolchains.versions import Range, Version, format_version


class Build(Protocol):
    """The build that needs toolchains. It has a log, and runs programs whose output goes there."""

    def say(self, text: str, /) -> None: ...

    async def run(self, command: Sequence[str], environment: Mapping[str, str], folder: Path, /) -> int: ...


@dataclass(frozen=True)
class Provided:
    """A toolchain that a build uses."""

    name: str
    version: str
    fetched_id: str = ""  # This is empty for the host's copy.


class ToolchainProvider(ABC):
    """Finds or fetches toolchains. Each back end says how to try the copy that its builds already have."""

    def __init__(self, store: ToolchainStore, limit: int) -> None:
        """`limit` is the most toolchains that the store may hold. With 0, none is fetched."""
        self._store, self._limit = store, limit

    @abstractmethod
    def _probe_host(self, tool: Tool, earlier_ids: Sequence[str]) -> tuple[Version | None, bool]:
        """Returns the version of the host's copy, if it runs, and whether it has every part that builds need.

        `earlier_ids` are the toolchains already fetched for this build, since a tool such as pnpm needs Node.js to run.
        """

    async def provide(self, build: Build, toolchains: Sequence[Toolchain]) -> list[Provided]:
        """Returns a copy of each toolchain, and says in the log which it is."""
        provided: list[Provided] = []
        for toolchain in toolchains:
            provided.append(await self._provide(build, toolchain, fetched_ids(provided)))
        return provided

    async def _provide(self, build: Build, toolchain: Toolchain, earlier_ids: Sequence[str]) -> Provided:
        tool, text = TOOLS[toolchain.name], toolchain.version.strip()
        request = f"{toolchain.origin or 'The app'} asks for {tool.title} {text[:60]!r}"
        if not (wanted := wanted_range(tool, text)):
            build.say(f"{request}, which is not a version number or range, so it is not used.")
            return await self._provide(build, Toolchain(toolchain.name), earlier_ids)

        host_version, is_complete = await in_thread(self._probe_host, tool, earlier_ids)
        host_copy = Provided(toolchain.name, format_version(host_version or ()))
        # An app that names a version may have one that is older than `tool.oldest`.
        if host_version and is_complete and host_version in wanted and (text or host_version >= tool.oldest):
            build.say(f"Using this host's {tool.title} {host_copy.version}")
            return host_copy
        try:
            toolchain_id = await self._fetched(build, toolchain, wanted, request)
        except PlatformFailed:
            # Any copy will do if the version was only our preference, or if the operator has turned fetching off.
            any_copy_will_do = not toolchain.origin or not self._limit
            if not (host_version and any_copy_will_do):
                raise
            missing = f"{request}, but that" if toolchain.origin else "A more suitable version"
            build.say(f"Using this host's {tool.title} {host_copy.version}. {missing} could not be fetched.")
            return host_copy
        _, version = split_id(toolchain_id)
        mismatch = "" if version in wanted else f". {request}, which conda-forge does not have."
        build.say(f"Using the fetched {tool.title} {format_version(version)}{mismatch}")
        return Provided(toolchain.name, format_version(version), toolchain_id)

    async def _fetched(self, build: Build, toolchain: Toolchain, wanted: Range, request: str) -> str:
        """Returns the id of the copy for this range, which it fetches unless an earlier build has."""
        name, text = toolchain.name, toolchain.version.strip()
        if toolchain_id := await in_thread(self._store.chosen, name, wanted):
            return toolchain_id
        code = fetch.LIMIT_REACHED
        if self._limit:
            code = await build.run(self._store.fetch_command(name, text, self._limit), fetch_environment(), Path("/"))
        if code == fetch.NO_SUCH_VERSION and toolchain.origin:
            raise BuildFailed(
                f"{request}, which neither this host nor conda-forge has. The log lists some versions that are "
                f"available. Name one of those in {toolchain.origin}."
            )
        if code or not (toolchain_id := await in_thread(self._store.chosen, name, wanted)):
            raise self._not_fetched(f"{TOOLS[name].title} {text[:60]}".strip(), code)
        return toolchain_id

    def _not_fetched(self, what: str, code: int) -> PlatformFailed:
        if code == fetch.LIMIT_REACHED:
            return PlatformFailed(
                f"This app needs {what}, and the platform may fetch no more than {self._limit} toolchains. Ask its "
                "operator to raise SHIPONCE_MAX_TOOLCHAINS."
            )
        return PlatformFailed(
            f"This app needs {what}, which could not be fetched from conda-forge. Try again. If it fails again, ask "
            "the platform's operator to let it reach conda-forge, or to install that version and publish again."
        )


def fetched_ids(provided: Sequence[Provided]) -> list[str]:
    return [each.fetched_id for each in provided if each.fetched_id]
