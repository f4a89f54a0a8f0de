"""What is known of each Node.js framework, beyond what its scripts say. Other frameworks follow the general rules."""

import re
from dataclasses import dataclass

from shiponce.orchestrator.detect import node_scripts
from shiponce.orchestrator.detect.package_json import Package
from shiponce.orchestrator.detect.source import Source


@dataclass(frozen=True)
class Framework:
    """How an app of one framework, as this app has configured it, is built and served."""

    name: str
    build: str = ""  # The command to use if there is no build script.
    build_variables: str = ""  # Assignments that go before the build command, such as "CI=false".
    start: str = ""  # Its production server. If this is empty, the build makes a static site.
    # The framework's server program, if the app is configured as a static site. A start script that runs it is skipped.
    unusable_server: str = ""
    many_pages: bool = False  # See `StaticSitePlan`.
    problem: str = ""  # Why the build can be neither served nor run here, and what to do.
    note: str = ""  # A sentence for the build's log.


# Nuxt and SolidStart are built on the Nitro server, and start as it does.
_NITRO = "node .output/server/index.mjs"
# These frameworks' rules do not depend on the app's configuration. The key is the dependency that shows each.
_FIXED = {
    "@solidjs/start": Framework("SolidStart", start=_NITRO),
    "nitro": Framework("Nitro", start=_NITRO),
    "nitropack": Framework("Nitro", start=_NITRO),
    "@11ty/eleventy": Framework("Eleventy", build="eleventy", many_pages=True),
    "@docusaurus/core": Framework("Docusaurus", build="docusaurus build", many_pages=True),
    "gatsby": Framework("Gatsby", build="gatsby build", many_pages=True),
    "hexo": Framework("Hexo", build="hexo generate", many_pages=True),
    # With CI=true, which every build has, it treats a linter's warnings as errors.
    "react-scripts": Framework("Create React App", build="react-scripts build", build_variables="CI=false"),
    "@vue/cli-service": Framework("Vue CLI", build="vue-cli-service build"),
}
_DOCUMENTATION_TOOLS = {"vitepress": "VitePress", "vuepress": "VuePress"}


def framework_of(source: Source, package: Package) -> Framework | None:
    """Returns the package's framework, or None if it has none that is known."""
    dependencies = package.dependencies
    for dependency, rule in (
        ("next", _next),
        ("nuxt", _nuxt),
        ("@sveltejs/kit", _sveltekit),
        ("astro", _astro),
        ("@react-router/dev", _react_router),
        ("@angular/cli", _angular),
    ):
        if dependency in dependencies:
            return rule(source, package)
    # These often build an app's manual, and not the app, so the build script decides.
    for program, *_ in node_scripts.commands(package, "build"):
        if program in _DOCUMENTATION_TOOLS:
            return Framework(_DOCUMENTATION_TOOLS[program], many_pages=True)
    for dependency, framework in _FIXED.items():
        if dependency in dependencies:
            return framework
    # Vite is also a dependency of test runners, so it counts only if a script runs it.
    programs = {words[0] for name in ("build", "dev", "start") for words in node_scripts.commands(package, name)}
    if "vite" not in programs or ("build" not in package.scripts and _has_plain_pages(source, package)):
        return None
    return Framework("Vite", build="vite build")


def documentation_script(package: Package) -> tuple[str, Framework] | None:
    """Returns the script that builds a manual, and its tool. These tools' guides name it docs:build, and not build."""
    for script in list(package.scripts)[:100]:
        for program, *arguments in node_scripts.commands(package, script):
            if program in _DOCUMENTATION_TOOLS and arguments[:1] == ["build"] and script.endswith("build"):
                return script, Framework(_DOCUMENTATION_TOOLS[program], many_pages=True)
    return None


def _has_plain_pages(source: Source, package: Package) -> bool:
    """Returns whether the site has several pages, or no module script. Such a site may use Vite only as a preview.

    `vite build` would break it, since by default that leaves out the other pages, and scripts that are not modules.
    """
    home = source.peek(package.path("index.html"))
    pages = [path for path in source.files if path.endswith(".html") and path.rpartition("/")[0] == package.folder]
    return bool(home) and (len(pages) > 1 or not re.search(r"""type=["']?module""", home))


def _configuration(source: Source, package: Package, *stems: str) -> str:
    """Returns the text of a framework's configuration files, without comments."""
    paths = (package.path(f"{stem}.config.{suffix}") for stem in stems for suffix in ("js", "mjs", "cjs", "ts", "mts"))
    text = "\n".join(source.peek(path, 64 << 10) for path in paths)
    return re.sub(r"(?m)(?:^|(?<=\s))(?://.*|/\*(?s:.{0,4000}?)\*/)", "", text)


def _build_has(package: Package, verb: str) -> bool:
    """Returns whether the build script runs Next.js or Nuxt with this subcommand, as in `nuxt generate`."""
    commands = node_scripts.commands(package, "build")
    return any(words[0] in ("next", "nuxt", "nuxi") and words[1:2] == [verb] for words in commands)


def _next(source: Source, package: Package) -> Framework:
    configuration = _configuration(source, package, "next")
    exports = re.search(r"""\boutput['"]?\s*:\s*['"`]export""", configuration)
    # An app may export only when a variable is set, and otherwise run the server that its start script names.
    runs_server = any(words[:2] == ["next", "start"] for words in node_scripts.commands(package, "start"))
    if runs_server and "process.env" in configuration:
        exports = None
    if exports or _build_has(package, "export"):
        return Framework("Next.js", build="next build", unusable_server="next" if exports else "", many_pages=True)
    return Framework("Next.js", build="next build", start="next start")


def _nuxt(source: Source, package: Package) -> Framework:
    if _build_has(package, "generate"):
        return Framework("Nuxt")
    return Framework("Nuxt", build="nuxt build", start=_NITRO)


def _sveltekit(source: Source, package: Package) -> Framework:
    configuration = _configuration(source, package, "svelte", "vite")
    adapters = re.findall(r"@sveltejs/adapter-([\w-]+)", configuration.strip() or " ".join(package.dependencies))
    if "static" in adapters:
        return Framework("SvelteKit", build="vite build", many_pages="fallback" not in configuration)
    # The server would otherwise take every request for https, and refuse forms that are posted over http.
    start = "PROTOCOL_HEADER=x-forwarded-proto node build"
    if "node" in adapters:
        return Framework("SvelteKit", build="vite build", start=start)
    if "auto" in adapters and not _has_old_auto_adapter(source, package):
        # adapter-auto has no setting for a plain server. This variable makes it choose adapter-node.
        return Framework("SvelteKit", build="vite build", build_variables="GCP_BUILDPACKS=1", start=start)
    return Framework(
        "SvelteKit",
        problem="This SvelteKit app's adapter makes neither a Node.js server nor a static site. Run `npm install "
        "--save-dev @sveltejs/adapter-node`, and import the adapter from that package in the app's configuration.",
    )


def _has_old_auto_adapter(source: Source, package: Package) -> bool:
    """Before version 3.2, adapter-auto could not choose adapter-node."""
    if re.match(r"\D*[0-2]\.|next|[~=]?3\.[01]\.", package.dependencies.get("@sveltejs/adapter-auto", "")):
        return True
    lock = source.peek(source.find("package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"), 64 << 20)
    return bool(re.search(r"""/adapter-auto(?:@|.{0,60}\n\s+"?version"?:? "?)3\.[01]\.""", lock))


def _astro(source: Source, package: Package) -> Framework:
    configuration = _configuration(source, package, "astro")
    if "@astrojs/node" in configuration:
        return Framework("Astro", build="astro build", start="node dist/server/entry.mjs")
    note = ""
    if re.search(r"\badapter\s*:", configuration):
        note = "Astro's adapter is for another host, so pages rendered on demand are not served. Use @astrojs/node."
    return Framework("Astro", build="astro build", many_pages=True, note=note)


def _react_router(source: Source, package: Package) -> Framework:
    if re.search(r"\bssr\s*:\s*false", _configuration(source, package, "react-router")):
        return Framework("React Router", build="react-router build", unusable_server="react-router-serve")
    return Framework("React Router", build="react-router build", start="react-router-serve build/server/index.js")


def _angular(source: Source, package: Package) -> Framework:
    server = next((script for name, script in package.scripts.items() if name.startswith("serve:ssr")), "")
    # Angular refuses host names that it does not know. The gateway passes on only the app's own.
    hosts = "NG_ALLOWED_HOSTS='*'"
    # Angular sends an empty page for the browser to render if a request has a proxy's header that it does not trust.
    headers = "NG_TRUST_PROXY_HEADERS=${NG_TRUST_PROXY_HEADERS:-x-forwarded-for,x-forwarded-host,x-forwarded-proto}"
    return Framework("Angular", build="ng build", start=f"{hosts} {headers} {server}" if server else "")
