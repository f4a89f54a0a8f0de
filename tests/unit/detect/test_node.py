import os
import subprocess

import pytest

from shiponce.orchestrator.detect import ProcessPlan, StaticSitePlan
from shiponce.orchestrator.failures import BuildFailed

SERVER = "const express = require('express')\nexpress().listen(process.env.PORT)"


def package(*dependencies, **scripts):
    return {"scripts": scripts, "dependencies": dict.fromkeys(dependencies, "^7")}


def texts(commands):
    return [command.text for command in commands]


@pytest.mark.parametrize(
    "scripts",
    [
        {"start": "vite"},
        {"start": "vite --host 0.0.0.0 --port $PORT"},
        {"start": "vite preview"},
        {"start": "react-scripts start", "dev": "x"},
        {"start": "cross-env BROWSER=none craco start"},
        {"start": "ng serve"},
        {"start": "npx @11ty/eleventy --serve"},
        {"start": "parcel src/index.html"},
        {"start": "./node_modules/.bin/webpack-dev-server"},
        {"start": "npm run dev", "dev": "unheard-of dev"},
        {"start": "run-p watch:*", "watch:css": "sass --watch a b", "watch:site": "gatsby develop"},
        {"start": 'concurrently "sass --watch a b" "vite --open"'},
        {"start": 'concurrently "node server.js" "vite"'},
        {"start": "unheard-of start", "build": "unheard-of build"},
        {"start": "unheard-of start", "build": "unheard-of build", "dev": "unheard-of start"},
        {"start": "react-scripts --openssl-legacy-provider start"},
        {"start": "stencil build --dev --watch --serve"},
        {"start": "esbuild app.js --bundle --servedir=www"},
        {"start": "yarn vite"},
        {"start": "pnpm exec ng serve"},
        {"start": "bun --bun run vite"},
        {"start": "node --no-warnings scripts/start"},
    ],
)
def test_a_development_server_is_not_started(plan, scripts):
    ejected = "const WebpackDevServer = require('webpack-dev-server');"
    site = plan({"package.json": package("vite", **{"build": "make", **scripts}), "scripts/start.js": ejected})
    assert isinstance(site, StaticSitePlan) and "development server" in site.notes[0]


@pytest.mark.parametrize(
    "scripts",
    [
        {"start": "node server.js dev --serve"},
        {"start": "nodemon server.js"},
        {"start": "vite build && node server.js"},
        {"start": "next start", "build": "next build"},
        {"start": "nest start", "build": "nest build"},
        {"start": "unheard-of start", "build": "unheard-of build", "dev": "unheard-of dev"},
        {"start": "fastify start app.js"},
        {"start": "serve -s build"},
        {"start": "npm run serve", "serve": "node s.js", "dev": "vite"},
        {"start": "npm start"},
        {"start": "node 'unclosed"},
        {"start": "yarn vite build && node server.js"},
        {"start": "yarn vite", "vite": "node server.js"},
        {"start": "bun run dev.ts"},
    ],
)
def test_any_other_start_script_is_a_server(plan, scripts):
    server = f"const sync = require('browser-sync')\n{SERVER}"
    manifest = package("vite", **{"build": "make", **scripts})
    assert plan({"package.json": manifest, "server.js": server}).start == "npm start"


@pytest.mark.parametrize(
    ("manifest", "files", "build", "start"),
    [
        (package("next", start="next dev"), {}, "next build", "next start"),
        (package("next", build="b"), {"next.config.js": "// output: 'export'"}, "npm run build", "next start"),
        (package("nuxt", build="nuxt build"), {}, "npm run build", "node .output/server/index.mjs"),
        (package("astro", build="b"), {"astro.config.mjs": "'@astrojs/node'"}, "npm run build", "entry.mjs"),
        (package("@react-router/dev", build="b"), {}, "npm run build", "build/server/index.js"),
        (package("@sveltejs/kit", "@sveltejs/adapter-node", build="b"), {}, "npm run build", "node build"),
        (package("@sveltejs/kit", "@sveltejs/adapter-auto"), {}, "GCP_BUILDPACKS=1 vite build", "node build"),
    ],
)
def test_a_framework_gets_its_production_server(plan, manifest, files, build, start):
    server = plan({"package.json": manifest, **files})
    assert texts(server.build) == [build] and server.start.endswith(start)


@pytest.mark.parametrize(
    ("manifest", "files", "many_pages"),
    [
        (package("next", build="b", start="next start"), {"next.config.ts": '{ output: "export" }'}, True),
        (package("nuxt", build="nuxt generate"), {}, False),
        (package("astro", build="b"), {}, True),
        (package("@11ty/eleventy"), {}, True),
        (package("vitepress", build="vitepress build docs"), {}, True),
        (package("vitepress", build="vite build"), {}, False),
        (package("@sveltejs/kit", "@sveltejs/adapter-static", build="b"), {}, True),
        (package("@sveltejs/kit", build="b"), {"svelte.config.js": "@sveltejs/adapter-static fallback"}, False),
        (
            package("@react-router/dev", build="b", start="react-router-serve x"),
            {"react-router.config.ts": "{ ssr: false }"},
            False,
        ),
    ],
)
def test_a_framework_that_writes_a_site(plan, manifest, files, many_pages):
    assert plan({"package.json": manifest, **files}).many_pages is many_pages


def test_angular_trusts_the_gateways_headers_unless_the_app_lists_its_own(plan):
    start = plan({"package.json": package("@angular/cli", **{"serve:ssr:a": "printenv NG_TRUST_PROXY_HEADERS"})}).start

    def trusted(**variables):
        return subprocess.check_output(["sh", "-c", start], env={"PATH": os.defpath, **variables}, text=True).strip()

    assert trusted() == "x-forwarded-for,x-forwarded-host,x-forwarded-proto"
    assert trusted(NG_TRUST_PROXY_HEADERS="x-forwarded-port") == "x-forwarded-port"


def test_a_manual_is_built_only_if_the_source_has_nothing_else(plan):
    scripts = {f"docs:{verb}": f"vitepress {verb} docs" for verb in ("dev", "build", "preview")}
    site = plan({"package.json": package("vitepress", **scripts)})
    assert (site.detected, texts(site.build), site.many_pages) == ("a VitePress site", ["npm run docs:build"], True)
    assert plan({"index.html": ""}).output == "."
    assert plan({"server.js": SERVER}).start == "node server.js"


def test_an_adapter_for_another_host_is_refused_and_the_advice_works(plan):
    with pytest.raises(BuildFailed, match="@sveltejs/adapter-node"):
        plan({"package.json": package("@sveltejs/kit", build="b"), "svelte.config.js": "'@sveltejs/adapter-vercel'"})
    assert isinstance(plan({"svelte.config.js": "'@sveltejs/adapter-node'"}), ProcessPlan)


def test_a_locked_automatic_adapter_that_cannot_make_a_server_is_refused(plan):
    lock = '"node_modules/@sveltejs/adapter-auto": {\n      "version": "%s",'
    manifest = package("@sveltejs/kit", "@sveltejs/adapter-auto", build="b")
    assert isinstance(plan({"package.json": manifest, "package-lock.json": lock % "3.2.0"}), ProcessPlan)
    with pytest.raises(BuildFailed, match="@sveltejs/adapter-node"):
        plan({"package-lock.json": lock % "3.1.1"})


@pytest.mark.parametrize(
    ("files", "start"),
    [
        ({"package.json": {}, "server.js": SERVER, "index.html": ""}, "node server.js"),
        ({"server.js": "require('./lib/app').listen(3000)", "index.html": ""}, "node server.js"),
        ({"server.js": SERVER, "index.html": ""}, "node server.js"),
        ({"package.json": {"main": "./lib/my app"}, "lib/my app.js": SERVER}, "node 'lib/my app.js'"),
        ({"package.json": {"main": "index.js"}, "app.js": SERVER}, "node app.js"),
        ({"package.json": {"main": "a.js", **package("koa", "vite")}, "a.js": "require('./b')"}, "node a.js"),
        ({"package.json": {"main": "dist/a.js", **package("koa", build="tsc")}}, "node dist/a.js"),
        ({"package.json": {"module": "a.ts"}, "bun.lock": "", "a.ts": "Bun.serve({})"}, "bun a.ts"),
        ({"package.json": {}, "bun.lock": "", "app.ts": "import { Hono } from 'hono'\nexport default a"}, "bun app.ts"),
    ],
)
def test_a_server_with_no_start_script(plan, files, start):
    server = plan(files)
    assert server.start == start and server.toolchains[0].name == "node"


def test_a_server_js_that_is_a_development_server_is_not_run(plan):
    code = "var Server = require('webpack-dev-server')\nnew Server(compiler).listen(3000)"
    site = plan({"package.json": package(start="node server.js", build="webpack"), "server.js": code})
    assert isinstance(site, StaticSitePlan)


def test_a_main_for_the_browser_is_not_a_server(plan):
    assert plan({"package.json": {"main": "index.js"}, "index.js": "alert(1)", "index.html": ""}).output == "."


@pytest.mark.parametrize(
    ("fields", "files", "name", "version"),
    [
        ({}, {"pnpm-lock.yaml": "lockfileVersion: '9.0'"}, "pnpm", "9"),
        ({}, {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm", "8"),
        ({}, {"pnpm-workspace.yaml": "onlyBuiltDependencies: [a]"}, "pnpm", "10"),
        ({"packageManager": "pnpm@10.4.1+sha512.ab"}, {"package-lock.json": ""}, "pnpm", "10.4.1"),
        ({}, {"yarn.lock": "# yarn lockfile v1"}, "yarn", "1"),
        ({}, {"yarn.lock": "#\n__metadata:\n"}, "yarn", "4"),
        ({}, {"bun.lockb": b"\xff\0"}, "bun", ""),
    ],
)
def test_the_package_manager(plan, fields, files, name, version):
    site = plan({"package.json": {**package(build="b"), **fields}, **files})
    tool = site.toolchains[1]
    assert (tool.name, tool.version) == (name, version)
    assert site.install[-1].text.startswith(f"{name} install") and texts(site.build) == [f"{name} run build"]


def test_a_second_lock_file_and_an_outdated_one_are_named(plan):
    site = plan({"package.json": package("ms", "vite", build="b"), "package-lock.json": '"vite"', "bun.lockb": ""})
    assert site.notes[0].startswith("bun.lockb is not used") and site.notes[1].startswith("package-lock.json lacks ms,")


def test_the_version_of_node(plan):
    def wanted(engines, **files):
        node = plan({"package.json": {**package("vite", build="b"), "engines": engines}, **files}).toolchains[0]
        return node.version, node.origin

    assert wanted({}) == wanted({"node": ">=18"}) == wanted([]) == ("^22.23 || ^24.15", "")
    assert wanted({"node": "20.x"}) == ("20.x", "package.json")
    assert wanted({"node": ">=26"}) == (">=26", "package.json")
    assert wanted({"node": "20.x"}, **{".node-version": "22.1.0\r\n"}) == ("22.1.0", ".node-version")
    assert wanted({}, **{".nvmrc": "\ufeff# For CI\nlts/iron\n"}) == ("lts/iron", ".nvmrc")
    assert wanted({}, **{".nvmrc": "v22.1.0\r\n".encode("utf-16")}) == ("v22.1.0", ".nvmrc")


def test_what_an_install_depends_on(plan):
    manifest = package("a", start="s", postinstall="p")
    (install,) = plan({"package.json": manifest, "package-lock.json": "a", ".npmrc": "", "patches/a.patch": ""}).install
    assert install.inputs == ("package.json", "package-lock.json", ".npmrc", "patches/a.patch")
    assert (install.creates, install.if_skipped) == (("node_modules",), "(npm run postinstall)")
    assert plan({"package.json": {**manifest, "dependencies": {"a": "file:a"}}}).install[0].inputs == ()


WORKSPACES = {
    "apps/web/package.json": {"name": "web", **package("ui", build="vite build")},
    "apps/web/example/package.json": package(start="node x.js"),
    "packages/ui/package.json": {"name": "ui", **package(build="vite build")},
}


@pytest.mark.parametrize(
    "root",
    [
        {"package.json": {"workspaces": ["./apps/*", "packages/*"]}},
        {"package.json": {"workspaces": {"packages": ["**", "!**/example"]}}},
        {
            "package.json": {},
            "pnpm-workspace.yaml": "packages:\n  - 'apps/*' # Apps\n\n  - packages/*\n\nother: apps/web/*",
        },
        {"package.json": {}, "pnpm-workspace.yaml": 'packages: ["apps/*", "packages/*"]'},
    ],
)
def test_the_only_app_among_workspaces_is_built_after_its_libraries(plan, root):
    site = plan({**WORKSPACES, **root})
    assert site.origin == "apps/web/package.json"
    assert [text.split()[1] for text in texts(site.build)] == ["./packages/ui", "./apps/web"]


def test_a_start_script_is_followed_into_a_workspace(plan):
    root = {"workspaces": ["web"], **package(start="npm start -w site", build="npm run build -w site")}
    member = {"name": "site", **package(start="vite", build="vite build")}
    assert isinstance(plan({"package.json": root, "web/package.json": member}), StaticSitePlan)


def test_of_several_apps_the_user_chooses(plan):
    files = {**WORKSPACES, "package.json": {"workspaces": ["*/*"]}, "apps/api/package.json": package(start="node a")}
    with pytest.raises(BuildFailed, match="several apps") as refusal:
        plan(files)
    api, web = (line.partition(": ")[2].replace(" and ", "\n") for line in str(refusal.value).splitlines()[1:])
    assert plan({"shiponce.toml": api}).start == "cd ./apps/api && npm start"
    assert plan({"shiponce.toml": web}).build[0].text.endswith("(cd ./apps/web && npm run build)")


def test_vite_with_no_build_script_builds_only_what_it_can_build_whole(plan):
    assert plan({"package.json": package("vite", dev="vite"), "index.html": '<script src="a.js">'}).output == "."
    assert texts(plan({"index.html": '<script type="module" src="a.js">'}).build) == ["vite build"]
    assert plan({"about.html": ""}).output == "."


def test_next_that_exports_only_on_request_is_a_server(plan):
    files = {"next.config.js": "process.env.PAGES ? { output: 'export' } : {}"}
    assert plan({"package.json": package("next", build="b", start="next start"), **files}).start == "npm start"


def test_a_classic_yarn_with_only_npms_lock_file_gives_way_to_it(plan):
    site = plan({"package.json": {**package(build="b"), "packageManager": "yarn@1.22.22"}, "package-lock.json": ""})
    assert site.install[0].text.startswith("npm install") and "packageManager is not used" in site.notes[0]
