"""Finds the file that holds a Python web app, by reading its code, and the command that serves it in production."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath

from shiponce.orchestrator.detect.source import Source

_MAX_FILES, _MAX_DEPTH = 300, 3
# Of two apps at the same depth, the one whose file name comes first here is chosen.
_USUAL_NAMES = ("wsgi", "asgi", "streamlit_app", "main", "app", "application", "server", "api", "run", "home", "index")
_NOT_THE_SERVER = re.compile(
    r"(^|/)(tests?|examples?|samples?|docs?(_src)?|scripts|tools|migrations|pages|venv|env)/|(^|/)(conf)?test[_.]"
)
_STARTS_A_SERVER = re.compile(r"\b(serve_forever|run_app|uvicorn\.run|(app|ui|server)\.(run|listen))\(|^serve\(", re.M)


@dataclass(frozen=True)
class Protocol:
    """WSGI or ASGI, and the production server for it."""

    packages: tuple[str, ...]
    command: str
    path_option: str  # The command's option that adds a folder to Python's import path.
    factory: str  # How the command names a function that returns the app.


# One process with threads serves many visitors, and does not split the state of an app that keeps some in memory.
WSGI = Protocol(("gunicorn",), "gunicorn --bind $HOST:$PORT --threads 8", "--pythonpath", "'{}()'")
ASGI = Protocol(("uvicorn", "websockets"), "uvicorn --host $HOST --port $PORT", "--app-dir", "--factory {}")

# Each is the class of a framework's app. Its name in lower case is also that of the module and of the package.
_FRAMEWORKS = {
    **dict.fromkeys(("FastAPI", "Starlette", "Litestar", "Quart", "Sanic"), ASGI),
    **dict.fromkeys(("Flask", "APIFlask", "Bottle", "Dash"), WSGI),
}


@dataclass(frozen=True)
class Server:
    """One way to serve the source."""

    title: str  # This completes "Detected …", as in "a Flask app".
    file: str
    start: str
    packages: tuple[str, ...] = ()  # The packages that `start` needs.


def python_files(source: Source) -> dict[str, str]:
    """Returns the text of the files that may hold the app, shallowest first."""
    paths = [path for path in source.files if path.endswith(".py") and path.count("/") <= _MAX_DEPTH]
    candidates = [path for path in paths if not _NOT_THE_SERVER.search(path)]
    return {path: source.peek(path) for path in candidates[:_MAX_FILES]}


def best_servers(files: dict[str, str]) -> list[Server]:
    """Returns the likeliest way to serve these files, or several if they are equally likely."""
    frameworks = {path: name for path, text in files.items() if (name := _framework(text))}
    servers = [server for path, text in files.items() if (server := _server(path, files, frameworks))]
    servers = servers or [server for path, text in files.items() if (server := _other_server(path, text))]
    best = min(map(_rank, servers), default=None)
    return [server for server in servers if _rank(server) == best]


def _rank(server: Server) -> tuple[int, int]:
    """A lower rank is likelier: first by the file's depth, and then by its name."""
    path = PurePosixPath(server.file)
    name = path.stem.lower()
    return len(path.parts), _USUAL_NAMES.index(name) if name in _USUAL_NAMES else len(_USUAL_NAMES)


def _imports(text: str, module: str) -> bool:
    return bool(re.search(rf"^[ \t]*(from|import) {re.escape(module)}\b", text, re.M))


def _framework(text: str) -> str:
    """Returns the framework whose app this code creates, or an empty string."""
    return next((name for name in _FRAMEWORKS if f"{name}(" in text and _imports(text, name.lower())), "")


def _server(path: str, files: dict[str, str], frameworks: dict[str, str]) -> Server | None:
    """Returns how to serve the file at `path`. `frameworks` has the framework of each file that creates an app."""
    text = files[path]
    quoted = shlex.quote(f"./{path}" if path.startswith("-") else path)  # It must not be taken for an option.
    # A file may only call a factory, as in `app = create_app()`. The framework is then the one that the source uses.
    framework = frameworks.get(path) or next(iter(frameworks.values()), "")
    if framework and (app := _app_in(text, framework, creates_it=path in frameworks)):
        protocol = _FRAMEWORKS[framework]
        if start := serve_command(protocol, path, files, *app):
            return Server(f"a {framework} app", path, start, (framework.lower(), *protocol.packages))
    if _imports(text, "streamlit"):
        options = "--server.address $HOST --server.port $PORT --server.headless true --server.fileWatcherType none"
        return Server("a Streamlit app", path, f"streamlit run {quoted} {options}", ("streamlit",))
    if _imports(text, "gradio") and ".launch(" in text:
        start = f"GRADIO_SERVER_NAME=$HOST GRADIO_SERVER_PORT=$PORT python {quoted}"
        return Server("a Gradio app", path, start, ("gradio",))
    return None


def _app_in(text: str, framework: str, creates_it: bool) -> tuple[str, bool] | None:
    """Returns the name of the module's app or of a function that makes one, and whether it is such a function.

    `creates_it` says that this module calls the framework's class itself. Only then does a function count.
    """
    makers = rf"(?:\w+\.)?(?:{framework}|(?:create|make|get|build|init)_app(?:lication)?)"
    # A Dash app exposes its WSGI app as in `server = app.server`.
    if framework == "Dash" and (found := re.search(r"^(\w+) *= *\w+\.server\b", text, re.M)):
        return found[1], False
    if names := re.findall(rf"^(\w+)(?: *: *[\w.]+)? *= *{makers}\(", text, re.M):
        return next((name for name in ("app", "application") if name in names), names[0]), False
    # The server calls the function with no arguments. That works if its first parameter, and so each one, is optional.
    factory = re.search(r"^def ((?:create|make|get|build)_app(?:lication)?)\(\s*(\)|\*|\w+(:[^,=)]++)? *=)", text, re.M)
    return (factory[1], True) if factory and creates_it else None


def _other_server(path: str, text: str) -> Server | None:
    """Recognises the app of a framework that is not in the table, by the conventions that they all share."""
    name = PurePosixPath(path).stem
    app = re.search(r"^(application|app) *=|^(?:async )?def (application|app)\(", text, re.M)
    if name in ("wsgi", "asgi") and app:
        protocol = WSGI if name == "wsgi" else ASGI
        start = serve_command(protocol, path, {path: text}, app[1] or app[2])
        return Server(f"a Python app ({name.upper()})", path, start, protocol.packages) if start else None
    # A script with SimpleHTTPRequestHandler previews a static site, and would let anyone download every file.
    starts_a_server = _STARTS_A_SERVER.search(text) and "SimpleHTTPRequestHandler" not in text
    if "/" not in path and name in _USUAL_NAMES and starts_a_server:
        return Server("a Python server", path, f"python3 {path}")
    return None


def serve_command(protocol: Protocol, path: str, files: dict[str, str], app: str, is_factory: bool = False) -> str:
    """Returns the command that serves the name `app` in a file, or an empty string if Python cannot import the file."""
    *folders, name = PurePosixPath(path).with_suffix("").parts
    depth = _import_root_depth(folders, files[path], files)
    module = ".".join([*folders[depth:], name]).removesuffix(".__init__")
    if not re.fullmatch(r"\w[\w.-]*", module):
        return ""
    target = protocol.factory.format(f"{module}:{app}") if is_factory else f"{module}:{app}"
    folder = f" {protocol.path_option}={shlex.quote('/'.join(folders[:depth]))}" if depth else ""
    return f"{protocol.command}{folder} {target}"


def _import_root_depth(folders: list[str], text: str, files: dict[str, str]) -> int:
    """Returns how many of a module's folders make up the folder to import it from. The rest are part of its name.

    For src/shop/main.py, 1 means that it is imported as shop.main, from src.
    """
    depth = len(folders)
    # A relative import shows that its folder is a package, even with no __init__.py.
    if re.search(r"^[ \t]*from \.", text, re.M):
        depth = max(depth - 1, 0)
    while depth and "/".join([*folders[:depth], "__init__.py"]) in files:
        depth -= 1
    # A folder further out is a package too if the module imports it by name.
    return next((index for index, folder in enumerate(folders[:depth]) if _imports(text, folder)), depth)
