"""Finds the folder to serve by what a build wrote, so that it works for frameworks that we do not know."""

import os
import re
from pathlib import Path, PurePosixPath

from shiponce.orchestrator.detect import server_code
from shiponce.orchestrator.detect.plans import BuildPlan, StaticSitePlan
from shiponce.orchestrator.detect.shiponce_toml import line
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.symlinks import is_file_within

# These are in order of preference.
_USUAL_FOLDERS = ("dist", "build", "out", "_site", ".output/public", "build/client", "public")
_SKIPPED_FOLDERS = ("node_modules", ".git", ".venv")
# This splits an address such as /repository/assets/app.js into its first folder and the rest.
_SCRIPT_OR_STYLE = re.compile(r"""(?:src|href)=["']?/([\w.-]{1,100})/([\w./-]{1,200}\.(?:js|css))\b""")


class OutputFinder:
    """Compares a source before and after its build. Create it before the first command runs. It does blocking I/O."""

    def __init__(self, root: Path, plan: BuildPlan) -> None:
        self._root, self._plan = root, plan
        self._before = self._file_stamps() if isinstance(plan, StaticSitePlan) and not plan.output else {}

    def find(self) -> tuple[str, list[str]]:
        """Returns the folder to serve, relative to the source's root, and notes for the log."""
        folder, notes = self._choose()
        if isinstance(self._plan, StaticSitePlan) and not self._plan.output:
            notes += server_code.check_output(self._root, folder, self._settings(folder))
        return folder, notes + self._base_path_notes(folder)

    def _choose(self) -> tuple[str, list[str]]:
        assert isinstance(self._plan, StaticSitePlan)
        if self._plan.output:
            return self._plan.output, []
        written = [PurePosixPath(path) for path, now in self._file_stamps().items() if self._before.get(path) != now]
        if sites := _outermost_sites(written):
            folder = sites[0] if len(sites) == 1 else next((name for name in _USUAL_FOLDERS if name in sites), "")
            if not folder:
                raise BuildFailed(
                    f"The build wrote an index.html in each of {', '.join(sites[:5])}. Choose the folder to serve, in "
                    f"a shiponce.toml such as this one:\n{self._settings(sites[0])}"
                )
            unused = [f"The build also wrote {other}, which is not served." for other in sites[:5] if other != folder]
            return folder, [f"Serving {folder}, which the build wrote.", *unused]
        # The page may be hand-written, with a build that only adds scripts or styles beside it.
        uploaded = [name for name in _USUAL_FOLDERS if is_file_within(self._root, f"{name}/index.html")]
        for folder in uploaded:
            if any(path.is_relative_to(folder) for path in written):
                return folder, [f"Serving {folder}, which the build added to. Its index.html is the uploaded one."]
        if uploaded:
            return uploaded[0], [f"Serving {uploaded[0]} as it was uploaded. The build wrote nothing in it."]
        example = "." if is_file_within(self._root, "index.html") else "the folder to serve"
        raise BuildFailed(
            "The build wrote no index.html in a folder of its own. Add a shiponce.toml like the one below. For a "
            f"server, put {line('start', 'its command')} in place of output.\n{self._settings(example)}"
        )

    def _base_path_notes(self, folder: str) -> list[str]:
        """A site that was made for GitHub Pages asks for its scripts under /repository/, and so shows a blank page."""
        source = Source(self._root)
        links = _SCRIPT_OR_STYLE.findall(source.peek(f"{folder}/index.html"))
        for base, rest in links[:20]:
            if not source.is_file(f"{folder}/{base}/{rest}") and source.is_file(f"{folder}/{rest}"):
                return [
                    f"The home page asks for /{base}/{rest}, but that file is served at /{rest}. The site expects to "
                    f"be under /{base}/. Set its base path to /, such as `base` in Vite or `homepage` in package.json."
                ]
        return []

    def _settings(self, output: str) -> str:
        """Returns the text of a shiponce.toml that serves this folder, to suggest in a message."""
        build = " && ".join(command.text for command in self._plan.build)
        return f"{line('build', build)}\n{line('output', output)}"

    def _file_stamps(self) -> dict[str, tuple[int, int]]:
        """Returns each file's inode and change time. Unlike the modification time, a copy cannot preserve those."""
        stamps = {}
        pending = [""]
        while pending:
            prefix = pending.pop()
            try:
                with os.scandir(self._root / prefix) as entries:
                    for entry in entries:
                        if not entry.is_dir(follow_symlinks=False):
                            status = entry.stat(follow_symlinks=False)
                            stamps[prefix + entry.name] = (status.st_ino, status.st_ctime_ns)
                        elif entry.name not in _SKIPPED_FOLDERS:
                            pending.append(f"{prefix}{entry.name}/")
            except OSError:
                continue  # A folder that cannot be read, or whose path is too long, cannot be served either.
        return stamps


def _outermost_sites(written: list[PurePosixPath]) -> list[str]:
    """Returns the folders in which an index.html was written, except those inside another such folder."""
    folders = {path.parent for path in written if path.name == "index.html" and _may_be_output(path.parent)}
    return sorted(str(folder) for folder in folders if folders.isdisjoint(folder.parents))


def _may_be_output(folder: PurePosixPath) -> bool:
    # Frameworks keep intermediate pages in hidden folders, but a few put the site in one, as in .vitepress/dist.
    if any(part.startswith(".") for part in folder.parts):
        return folder.name in ("dist", "public")
    return bool(folder.parts)  # The root also holds the source and its dependencies.
