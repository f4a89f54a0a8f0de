"""Works out what the scripts of a package.json run, and whether that is a development server."""

import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import dropwhile

from shiponce.orchestrator.detect import server_code
from shiponce.orchestrator.detect.package_json import Package
from shiponce.orchestrator.detect.source import Source

Words = list[str]  # One command, split as a shell does: ["vite", "build"].

MANAGERS = ("npm", "pnpm", "yarn", "bun")
_MAX_SCRIPTS = 100
# These only start the command that follows them.
_WRAPPERS = ("cross-env", "cross-env-shell", "env", "exec", "npx", "bunx", "dotenv", "env-cmd")
_SCRIPT_RUNNERS = ("npm-run-all", "run-p", "run-s", "concurrently", "turbo")
# The arguments of these are not subcommands, so `node dev` is not taken for a tool's `dev` command.
_RUNTIMES = ("node", "nodemon", "tsx", "ts-node", "bun", "deno", "python", "python3", "sh", "bash", "cd", "echo")
# Each is a development server, unless it is told to build.
_DEVELOPMENT_PROGRAMS = (
    "vite",
    "parcel",
    "rsbuild",
    "webpack-dev-server",
    "web-dev-server",
    "wds",
    "live-server",
    "lite-server",
    "browser-sync",
)
_DEVELOPMENT_COMMANDS = (
    *("react-scripts start", "craco start", "react-app-rewired start", "docusaurus start", "expo start"),
    *("ng serve", "vue-cli-service serve", "webpack serve", "rspack serve", "hugo server", "hexo server"),
    *("ng s", "webpack s", "webpack server", "webpack-cli serve", "hugo serve", "hexo s", "ionic serve"),
)
_SERVE_OPTION = re.compile(r"--serve(dir)?(=.*)?")
# For these, `start` runs the production server, whatever other scripts there are.
_SERVER_PROGRAMS = ("next", "nuxt", "nuxi", "nest", "strapi", "vinxi", "keystone", "blitz", "medusa", "payload")


def commands(package: Package, script: str, members: Sequence[Package] = ()) -> list[Words]:
    """Returns the simple commands that a script runs, and those of the scripts that it calls, here or in `members`."""
    found: list[Words] = []
    seen: set[tuple[str, str]] = set()
    pending = [(package, script)]
    while pending and len(seen) < _MAX_SCRIPTS:
        owner, name = pending.pop(0)
        if (owner.folder, name) not in seen:
            seen.add((owner.folder, name))
            for words in _split(owner.scripts.get(name, "")):
                found.append(words)
                pending += _called_scripts(words, owner, members)
                found += _called_programs(words, owner)
    return found


def starts_development_server(source: Source, package: Package, members: Sequence[Package] = ()) -> bool:
    builders = {words[0] for words in commands(package, "build", members) if "build" in words[1:]}
    has_development_script = any(
        re.search(r"\bdev", name) and script != package.scripts.get("start") for name, script in package.scripts.items()
    )
    for program, *arguments in commands(package, "start", members):
        verb = arguments[0] if arguments and not arguments[0].startswith("-") else ""
        if program == "node" and _runs_only_a_development_server(source, package, arguments):
            return True
        if program in _RUNTIMES or program in MANAGERS or program in _SCRIPT_RUNNERS:
            continue
        if any(map(_SERVE_OPTION.fullmatch, arguments)):
            return True
        if verb == "build":
            continue
        # Options may come before the verb, as in `react-scripts --openssl-legacy-provider start`.
        if program in _DEVELOPMENT_PROGRAMS or any(f"{program} {word}" in _DEVELOPMENT_COMMANDS for word in arguments):
            return True
        if verb.removeprefix("vite:") in ("dev", "develop", "preview"):
            return True
        if program in ("next", "nuxt") and not verb:
            return True
        # If `start` runs the tool that also builds the app, and there is no dev script, then `start` is how its
        # author develops it. A tool with a production server would have a second script for that.
        is_generator = program in builders and program not in _SERVER_PROGRAMS and not has_development_script
        if is_generator and verb in ("start", "serve", "server"):
            return True
    return False


def _runs_only_a_development_server(source: Source, package: Package, arguments: Words) -> bool:
    file = next((word for word in arguments if not word.startswith("-")), "")
    return any(server_code.is_for_development(source.peek(package.path(file + suffix))) for suffix in ("", ".js"))


def _split(script: str) -> Iterator[Words]:
    """Yields each command of a shell script, without the wrappers and variables before its program."""
    lexer = shlex.shlex(script[:10_000], posix=True, punctuation_chars="&|;()")
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:  # A quote is not closed.
        return
    words: Words = []
    for token in [*tokens, ";"]:
        if token.strip("&|;()"):
            words.append(token)
        elif words := _without_wrappers(words):
            yield words
            if words[0] == "concurrently":  # Each of its arguments is a command.
                yield from (inner for word in words[1:] if not word.startswith("-") for inner in _split(word))
            words = []


def _without_wrappers(words: Words) -> Words:
    if words[:1] in (["dotenv"], ["env-cmd"]) and "--" in words:
        words = words[words.index("--") + 1 :]
    while words and (words[0] in _WRAPPERS or re.match(r"\w+=|-", words[0])):
        words = words[1:]
    # ./node_modules/.bin/vite and @11ty/eleventy@3 name the programs vite and eleventy.
    return [words[0].rpartition("/")[2].partition("@")[0], *words[1:]] if words else []


def _called_programs(words: Words, owner: Package) -> list[Words]:
    """A package manager also runs an installed program, as in `yarn vite` and `pnpm exec vite`."""
    if words[0] not in MANAGERS:
        return []
    rest = list(dropwhile(lambda word: word in ("run", "exec", "dlx", "x") or word.startswith("-"), words[1:]))
    # The word may also be a script, a file or an option's value. A program usually has its package's name.
    is_program = rest and rest[0] not in owner.scripts and rest[0] in (*owner.dependencies, "ng", "eleventy")
    return [rest] if is_program else []


def _called_scripts(words: Words, owner: Package, members: Sequence[Package]) -> list[tuple[Package, str]]:
    """Returns the scripts that a command such as `npm run build` or `turbo build` runs, each with its package."""
    if words[0] not in (*MANAGERS, *_SCRIPT_RUNNERS):
        return []
    arguments = [re.sub(r"^(npm:|--[\w-]+=(\./)?|\./)", "", word) for word in words[1:]]
    named = [each for each in members if each.folder in arguments or each.text("name") in arguments]
    is_for_all = words[0] == "turbo" or not {"-r", "--recursive", "--workspaces", "-ws"}.isdisjoint(words)
    return [
        (package, name)
        for package in named or (members if is_for_all else [owner])
        for name in package.scripts
        if any(fnmatchcase(name, argument) for argument in arguments)
    ]
