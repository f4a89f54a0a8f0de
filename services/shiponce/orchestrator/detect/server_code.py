"""Recognises server code and database files in a source, by searching for patterns.

In a static site, anyone could download them. Beside a site that a build writes, server code is never run. Beside a
server, a database file outside the data folder is lost at the next publish. In each case the user gets an error or a
note.
"""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from shiponce.orchestrator.detect.shiponce_toml import line
from shiponce.orchestrator.detect.source import Source
from shiponce.orchestrator.failures import BuildFailed
from shiponce.orchestrator.symlinks import real_path

_PEEK_BYTES = 64 << 10
_MAX_FILES_TO_SEARCH = 300  # This limit does not apply to a folder that will be served.
_DATABASE_SUFFIXES = (".db", ".db3", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb")
_JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts")
_LIBRARIES = r"express|fastify|koa|hono|@hono/node-server|@hapi/hapi|@nestjs/core|restify|polka|elysia|ws|socket\.io"
# Only an import at the start of a line counts, since bundles for browsers mention the same modules.
_STATEMENT = r"(?:(?:const|let|var|import|\}) [^\n]{0,200})?"
_LIBRARY_IMPORT = re.compile(rf"""(?m)^{_STATEMENT}(?:require\(|from )['"](?:{_LIBRARIES})['"]""")
_NODE_IMPORT = re.compile(
    rf"""(?m)^[ \t,]{{0,12}}(?:\w{{1,40}} ?= ?|{_STATEMENT})(?:require\(|from )"""
    rf"""['"](?:(?:node:)?(?:https?|http2)|{_LIBRARIES})['"]"""
)
_DEVELOPMENT_IMPORT = re.compile(
    r"""(?m)^(?:const|let|var|import) [^\n]{0,200}['"](?:webpack-dev-server|browser-sync|live-server)['"]"""
)
_LISTENS = re.compile(r"\.listen\(|\bserve\(|\.start\(\)")
_OTHER_RUNTIME = re.compile(r"\b(?:Bun|Deno)\.serve\(")
# This is the handler of a serverless function, as Netlify and Vercel run them.
_FUNCTION = re.compile(r"(?m)^(?:exports\.handler|(?:export default|module\.exports =) [^\n]{0,60}\(req(?:uest)?\b)")
_PYTHON = (
    r"(?m)^\s{0,8}(?:from|import) (?:flask|django|fastapi|starlette|aiohttp|tornado|bottle|sanic|quart|falcon|litestar"
    r"|cherrypy|pyramid|streamlit|gradio|dash|uvicorn|wsgiref|socketserver|http\.server|cgi)\b"
)
# For each other language: what a server's code contains.
_LANGUAGES = {
    ".py": _PYTHON,
    ".php": r"<\?(?:php|=)",
    ".rb": r"""require ['"](?:sinatra|rack|webrick|rails|roda)""",
    ".go": r"\bListenAndServe|\bhttp\.Serve|\bnet\.Listen\(|gin-gonic|labstack/echo|gofiber|pocketbase|beego",
    ".rs": r"\b(?:axum|actix_web|rocket|warp|poem|salvo|tide|tiny_http|TcpListener)::",
    ".java": r"springframework|\.servlet\.|\bHttpServer\b",
    ".cs": r"AspNetCore|WebApplication\.",
    **dict.fromkeys((".jsp", ".asp", ".aspx"), r"<%"),
}
_USES_SQLITE = re.compile(
    r"""(?m)^\s{0,8}import (?:aio)?sqlite3?\b|sqlite(?:\+\w+)?:///|backends\.sqlite3|provider += "sqlite"""
    r"""|['"](?:better-sqlite3|sqlite3|node:sqlite|bun:sqlite)['"]|go-sqlite3|modernc\.org/sqlite|\brusqlite\b"""
)


def listens(javascript: str) -> bool:
    """Returns whether running this JavaScript evidently starts a server."""
    return bool(_OTHER_RUNTIME.search(javascript) or (_NODE_IMPORT.search(javascript) and _LISTENS.search(javascript)))


def exports_an_app(javascript: str) -> bool:
    """Bun serves the app that a file exports by default, so such a file need not listen."""
    return bool(_LIBRARY_IMPORT.search(javascript) and re.search(r"(?m)^export default ", javascript))


def is_for_development(javascript: str) -> bool:
    """Returns whether this only starts a development server, as an ejected Create React App's start.js does."""
    return bool(_DEVELOPMENT_IMPORT.search(javascript)) and not listens(javascript)


def is_beside_the_app(source: Source, suffix: str, mentions: str) -> bool:
    """Returns whether the Go or Rust code in a source is not part of the app, and so need not be compiled.

    That is so for a script or tool beside a site or a Node.js server. `suffix` is the language's file extension.
    `mentions` is a pattern that matches package.json or shiponce.toml if their commands use the language.
    """
    package = source.peek("package.json")
    if source.find("Procfile") or re.search(mentions, package + source.peek(source.find("shiponce.toml"))):
        return False
    is_node_server = bool(re.search(r'"start"\s*:', package)) and not has_front_end_build(source)
    return is_node_server or is_site_without_server(source, suffix)


def is_site_without_server(source: Source, suffix: str) -> bool:
    """Returns whether the source has a page or a front end's build, and no file with this suffix is a server."""
    is_site = source.is_file("index.html") or has_front_end_build(source)
    return is_site and not _has_server(source, suffix)


def has_front_end_build(source: Source) -> bool:
    """Returns whether package.json seems to have a build script. It only searches the text, which may not be JSON."""
    return bool(re.search(r'"build"\s*:', source.peek("package.json")))


def _has_server(source: Source, suffix: str) -> bool:
    return any(_server_files(source, [path for path in source.files if path.endswith(suffix)][:_MAX_FILES_TO_SEARCH]))


def is_entry(source: Source, path: str) -> bool:
    """Returns whether running this JavaScript file starts a server.

    A server.js in the root need not import a server library itself, since it may get its app from another file.
    """
    text = source.peek(path, _PEEK_BYTES)
    if is_for_development(text):
        return False
    return listens(text) or (PurePosixPath(path).stem == "server" and ".listen(" in text and "/" not in path)


def check_output(root: Path, folder: str, settings: str) -> list[str]:
    """Raises BuildFailed if the site that a build wrote has server code in it. Otherwise returns notes for the log.

    `settings` is the text of a shiponce.toml that would serve the folder anyway, for the error's message.
    """
    path = real_path(root / folder)
    if not path or not path.is_relative_to(root.resolve()):
        return []
    site = Source(path)
    if code := next(_server_files(site, site.files), ""):
        raise BuildFailed(
            f"The build left server code ({folder}/{code}) in the site, where anyone could download it. To run it as a "
            f'server, add a "start" script to package.json. To serve it as a file, add this shiponce.toml:\n{settings}'
        )
    database = next(_databases(site), "")
    return [f"{folder}/{database} is a database file. Anyone can download it from the site."] if database else []


def refuse_if_private(source: Source) -> None:
    """Raises BuildFailed if serving every file of the source would give away server code or a database."""
    code, database = next(_server_files(source, source.files), ""), next(_databases(source), "")
    if not code and not database:
        return
    found = " and ".join(
        text for text in (code and f"server code ({code})", database and f"a database ({database})") if text
    )
    raise BuildFailed(
        f"The source has an index.html, and also {found}, which anyone could download from a static site. Add a "
        f"shiponce.toml with one of these lines.\nTo run a server: {_start_line(source, code)}\n"
        f"To serve every file, {code or database} included: {line('output', '.')}"
    )


def notes_for_site(source: Source) -> tuple[str, ...]:
    """Returns a note if a site that a build writes has server code beside it. That code is neither served nor run."""
    if not (code := next(_server_files(source, source.files[:_MAX_FILES_TO_SEARCH]), "")):
        return ()
    return (
        f"{code} looks like server code. It is not run, because this app is published as a static site. To run a "
        "server, use `shiponce plan --write`, and put this in shiponce.toml in place of any output: "
        f"{_start_line(source, code)}",
    )


def notes_for_server(source: Source, data: str) -> tuple[str, ...]:
    """Returns a warning if a server seems to keep data outside its `data` folder, where the next publish loses it."""
    place = (
        f"{data}, the app's data folder" if data else f"a folder that shiponce.toml names, as in {line('data', 'data')}"
    )
    advice = f"is lost at the next publish. To keep it, have the app put the file in {place}."
    if database := next((path for path in _databases(source) if not (data and path.startswith(f"{data}/"))), ""):
        return (f"{database} is a database file. Whatever the app writes to it {advice}",)
    if data:
        return ()
    suffixes = (*_JAVASCRIPT_SUFFIXES, ".py", ".go", ".rs", ".prisma")
    for path in [path for path in source.files if path.endswith(suffixes)][:_MAX_FILES_TO_SEARCH]:
        if _USES_SQLITE.search(source.peek(path, _PEEK_BYTES)):
            return (f"{path} mentions SQLite. Whatever the app writes to a SQLite file {advice}",)
    return ()


def _databases(source: Source) -> Iterator[str]:
    found = (path for path in source.files if path.lower().endswith(_DATABASE_SUFFIXES))
    return (path for path in found if not path.lower().endswith("thumbs.db"))  # Windows keeps thumbnails in those.


def _server_files(source: Source, paths: list[str]) -> Iterator[str]:
    """Yields those of the paths whose files look like server code."""
    for path in paths:
        suffix = PurePosixPath(path).suffix.lower()
        if suffix in _JAVASCRIPT_SUFFIXES:
            text = source.peek(path, _PEEK_BYTES)
            is_in_functions_folder = not {"api", "functions"}.isdisjoint(path.split("/"))
            is_function = is_in_functions_folder and _FUNCTION.search(text)
            if is_function or _LIBRARY_IMPORT.search(text) or is_entry(source, path):
                yield path
        elif suffix in _LANGUAGES:
            text = source.peek(path, _PEEK_BYTES)
            only_previews_the_site = "SimpleHTTPRequestHandler" in text and not re.search(r"\bdo_[A-Z]", text)
            if re.search(_LANGUAGES[suffix], text) and not only_previews_the_site:
                yield path


def _start_line(source: Source, code: str) -> str:
    """Returns the line of shiponce.toml to suggest for running the file `code`, whose path may be empty."""
    suffix = PurePosixPath(code).suffix.lower()
    if suffix in (".js", ".mjs", ".cjs") and is_entry(source, code):
        return line("start", f"node {shlex.quote(code)}")
    if suffix == ".py" and re.search(r"\.run\(|\bserve_forever\(|\brun_app\(", source.peek(code)):
        return line("start", f"python3 {shlex.quote(code)}")
    if suffix in ("", ".py", *_JAVASCRIPT_SUFFIXES):
        return line("start", "the command that listens on $PORT")
    return f"{line('dockerfile', 'Dockerfile')}, with a Dockerfile that runs it"
