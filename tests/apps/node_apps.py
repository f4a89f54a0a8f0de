"""Node.js apps. Those named "…-by-hand" stand in for a generator that downloads its template from GitHub."""

from tests.apps.harness import App

NODE = ("nodejs 24.*",)
VITE = "npx create-vite@9.4.1 app --no-interactive --template"
SHELL = '<div id="app">'
EDIT_SHELL = ("index.html", SHELL)
# The default template downloads its fonts from Google in each build.
NEXT = "npx create-next-app@16.4.3 app --yes --empty --skip-install --disable-git"
EXPRESS = "npx express-generator@4.16.1 --view=ejs"
# A workspace that must be built before the app that depends on it.
LIBRARY = {
    "packages/words/package.json": {
        "name": "words",
        "version": "1.0.0",
        "main": "dist/index.js",
        "scripts": {"build": "mkdir -p dist && cp index.js dist"},
    },
    "packages/words/index.js": 'exports.title = "From a library"',
}
EDIT_LIBRARY = ("packages/words/index.js", "From a library")


def by_hand(scripts, dependencies):
    return {"type": "module", "scripts": scripts, "dependencies": dependencies}


def vite_with(name, script):
    """A Vite app, with the lock file and any packageManager field that another package manager writes."""
    generate = f"{VITE} vanilla && cd app && {script} && rm -rf node_modules"
    return App(f"vite-{name}", generate, "a Vite site", SHELL, tools=NODE, edit=EDIT_SHELL)


APPS = [
    App("vite", f"{VITE} vanilla", "a Vite site", SHELL, missing_page_status=200, edit=EDIT_SHELL, quick=True),
    App(
        "express",
        f"{EXPRESS} app",
        "a Node.js server",
        "Welcome to Express",
        edit=("routes/index.js", "Express"),
        quick=True,
    ),
    App("vite-react", f"{VITE} react-ts", "a Vite site", '<div id="root">', tools=NODE),
    App(
        "next",
        NEXT,
        "a Next.js server",
        "Hello world",
        tools=NODE,
        missing_page_status=404,
        edit=("app/page.tsx", "Hello world"),
    ),
    App(
        "next-export",
        NEXT,
        "a Next.js site",
        "Hello world",
        tools=NODE,
        files={"next.config.ts": 'export default { output: "export" }'},
        missing_page_status=404,
    ),
    App(
        "sveltekit",
        "npx sv@0.17.1 create app --template minimal --types ts --no-add-ons --no-install",
        "a SvelteKit server",
        "Welcome to SvelteKit",
        asset="/robots.txt",
        tools=NODE,
        missing_page_status=404,
    ),
    App(
        "angular",
        "npx @angular/cli@22.3.0 new app --defaults --skip-install --skip-git",
        "an Angular site",
        "<app-root>",
        tools=NODE,
        missing_page_status=200,
    ),
    App(
        "angular-ssr",
        "npx @angular/cli@21.2.32 new app --defaults --ssr --skip-install --skip-git",
        "an Angular server",
        "Hello, app",
        tools=NODE,
    ),
    App(
        "create-react-app",
        "npx create-react-app@5.1.0 app && rm -rf app/node_modules",
        "a Create React App site",
        '<div id="root">',
        tools=NODE,
    ),
    App(
        "eleventy",  # It has no generator. These are the steps of its guide.
        "mkdir app && cd app && npm init -y && npm install --package-lock-only @11ty/eleventy@3.1.8",
        "an Eleventy site",
        "<h1>Heading</h1>",
        files={
            "index.md": '# Heading\n<link rel="stylesheet" href="/style.css">',
            "style.css": "h1 { color: red }",
            "eleventy.config.js": 'module.exports = (config) => { config.addPassthroughCopy("style.css") }',
        },
        tools=NODE,
        missing_page_status=404,
    ),
    App(
        "docusaurus",  # Its `start` is a development server.
        "npx create-docusaurus@3.10.2 app classic --javascript --skip-install",
        "a Docusaurus site",
        "Dinosaurs",
        tools=NODE,
        missing_page_status=404,
    ),
    vite_with("pnpm", "npm pkg set packageManager=pnpm@10.18.0 && npx pnpm@10.18.0 install --lockfile-only"),
    vite_with("yarn-1", "npx yarn@1.22.22 install"),
    vite_with(
        "yarn-4",
        "npm pkg set packageManager=yarn@4.9.2 && npx -p @yarnpkg/cli-dist@4.9.2 yarn install --mode update-lockfile",
    ),
    vite_with("bun", "npx bun@1.3.0 install --lockfile-only"),
    App(
        "npm-workspaces",
        f"mkdir -p app/apps && cd app/apps && {VITE} vanilla && npm pkg set --prefix app dependencies.words=1.0.0",
        "a Vite site",
        "From a library",
        tools=NODE,
        files={
            **LIBRARY,
            "package.json": {"workspaces": ["apps/*", "packages/*"]},
            "apps/app/vite.config.js": 'import words from "words"\n'
            "export default { plugins: [{ transformIndexHtml: (page) => page + words.title }] }",
        },
        edit=EDIT_LIBRARY,
    ),
    App(
        "pnpm-workspaces",
        f"mkdir -p app/apps && cd app/apps && {EXPRESS} shop && cd shop "
        "&& npm pkg set 'dependencies.words=workspace:*' "
        """&& sed -i.old "s/'Express'/require('words').title/" routes/index.js""",
        "a Node.js server",
        "Welcome to From a library",
        files={**LIBRARY, "package.json": {}, "pnpm-workspace.yaml": "packages: [apps/*, packages/*]"},
        edit=EDIT_LIBRARY,
    ),
    App(
        "astro",
        "npx create-astro@5.2.4 app --template basics --no-install --no-git --yes",
        "an Astro site",
        "To get started",
        asset="/favicon.svg",
        needs_github=True,
        tools=NODE,
        missing_page_status=404,
    ),
    App(
        "astro-by-hand",
        "mkdir app",
        "an Astro site",
        "Two is 2</h1>",
        files={
            "package.json": by_hand({"start": "astro dev", "build": "astro build"}, {"astro": "7.5.3"}),
            "src/pages/index.astro": "<h1>Two is {1 + 1}</h1><style>h1 { color: red }</style>",
            "astro.config.mjs": 'export default { build: { inlineStylesheets: "never" } }',
        },
        missing_page_status=404,
    ),
    App(
        "nuxt",
        "npx create-nuxt@3.37.0 app --template minimal --packageManager npm --no-install --no-gitInit --no-modules",
        "a Nuxt server",
        "Welcome to Nuxt",
        needs_github=True,
        tools=NODE,
    ),
    App(
        "nuxt-by-hand",
        "mkdir app",
        "a Nuxt server",
        "<h1>Two is 2</h1>",
        files={
            "package.json": by_hand({"build": "nuxt build", "postinstall": "nuxt prepare"}, {"nuxt": "4.7.1"}),
            "app/app.vue": "<template><h1>Two is {{ 1 + 1 }}</h1></template>",
        },
    ),
    App(
        "react-router",
        # The template also has a Dockerfile, which would be used, and which needs Docker Hub.
        "npx create-react-router@8.4.0 app --yes --no-install --no-git-init && rm app/Dockerfile",
        "a React Router server",
        "React Router",
        needs_github=True,
        tools=NODE,
    ),
    App(
        "react-router-by-hand",
        "mkdir app",
        "a React Router server",
        "<h1>Home</h1>",
        files={
            "package.json": by_hand(
                {"build": "react-router build", "start": "react-router-serve ./build/server/index.js"},
                {
                    **dict.fromkeys(("react-router", "@react-router/dev"), "8.5.5"),
                    **dict.fromkeys(("@react-router/node", "@react-router/serve"), "8.5.5"),
                    **{"react": "19.3.1", "react-dom": "19.3.1", "isbot": "5.2.5", "vite": "8.4.6"},
                },
            ),
            "vite.config.js": 'import { reactRouter } from "@react-router/dev/vite"\n'
            "export default { plugins: [reactRouter()] }",
            "app/routes.js": "export default []",
            "app/root.jsx": 'import { Scripts } from "react-router"\n'
            "export default () => <html><body><h1>Home</h1><Scripts /></body></html>",
        },
    ),
]
