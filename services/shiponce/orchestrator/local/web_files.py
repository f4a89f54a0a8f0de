"""Puts into an artifact's folder the files that visitors get without running the app's code. It does blocking I/O.

site/                 a static site
Caddyfile, headers/   the configuration of the site's own Caddy, if its rules need one
hashed/               copies of a server's public hashed files, by their URL paths, for kept_files.py
"""

import shutil
from pathlib import Path

from shiponce.orchestrator.disk import files
from shiponce.orchestrator.local.instances import RECIPE_FILE, ServerRecipe
from shiponce.orchestrator.local.launch import Launch
from shiponce.orchestrator.sites import assembly, caddyfile, hashed, markers
from shiponce.orchestrator.symlinks import real_path

_BUILT_AT = Path("/app")  # This is where the sandbox puts the source.
# The folders that frameworks' servers publish whole, and the URL path of each. Any other folder may be private.
_PUBLIC_FOLDERS = {".next/static": "_next/static", ".output/public": "", "build/client": "", "dist/client": ""}


def store_site(source: Path, output: str, artifact: Path, many_pages: bool) -> list[str]:
    """Moves a built site into its artifact, and returns notes for the log."""
    rules, notes = assembly.assemble(source, output, artifact / "site", many_pages, _BUILT_AT)
    if rules:
        caddyfile.write(rules, artifact)
        # With a recipe, the artifact is released as a server and not as a folder.
        files.write_durably(artifact / RECIPE_FILE, ServerRecipe(start="caddy run").model_dump_json().encode())
        notes.append("The site will run a Caddy of its own, which applies its rules.")
    return notes


def store_hashed_files(source: Path, artifact: Path, max_bytes: int) -> None:
    """Copies a server's public hashed files into its artifact, up to `max_bytes`.

    Call it before the server first runs. After that, the app could change the files or replace them with links.
    """
    room = max_bytes
    for name, url_path in _PUBLIC_FOLDERS.items():
        folder = source.resolve() / name
        if real_path(folder) != folder:  # It is missing, or is behind a link that could lead out of the source.
            continue
        for path in markers.regular_files(folder):
            copy = Path(url_path, path)
            if not hashed.may_be_hashed(str(copy)):
                continue
            room -= (folder / path).stat().st_size
            if room >= 0:
                (artifact / "hashed" / copy).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / path, artifact / "hashed" / copy)


def has_own_caddy(artifact: Path) -> bool:
    """Returns whether the artifact is a site whose `_redirects` or `_headers` need a Caddy of its own."""
    return (artifact / "Caddyfile").exists() and (artifact / "site").is_dir()


def own_caddy(caddy: Path, home: Path, port: int) -> Launch:
    """Returns the command for a site's own Caddy. It runs none of the app's code, so it needs no sandbox."""
    return Launch([str(caddy), "run"], {"HOME": str(home), "HOST": "127.0.0.1", "PORT": str(port)})


def public_folder(artifact: Path) -> Path:
    """Returns the folder in which an artifact's hashed files are, by their URL paths. It may not exist."""
    return artifact / "site" if (artifact / "site").is_dir() else artifact / "hashed"
