"""Node.js apps. Those named "…-by-hand" stand in for a generator that downloads its template from GitHub."""

import json

from tests.apps.harness import App

NODE = ("nodejs 24.*",)
VITE = "npx create-vite@9.4.1 app --no-interactive --template"
SHELL = '<div id="app">'


def by_hand(scripts, dependencies):
    return json.dumps({"type": "module", "scripts": scripts, "dependencies": dependencies})


def vite_with(name, script):
    """A Vite app, with the lock file and any packageManager field that another package manager writes."""
    generate = f"{VITE} vanilla && cd app && {script} && rm -rf node_modules"
    return App(f"vite-{name}", generate, "a Vite site", SHELL, tools=NODE)


APPS = [
    App("vite", f"{VITE} vanilla", "a Vite site", SHELL, missing_page_status=200, quick=True),
    App(
        "express",
        "npx express-generator@4.16.1 --view=ejs app",
        "a Node.js server",
        "Welcome to Express",
        quick=True,
    ),
    App("vite-react", f"{VITE} react-ts", "a Vite site", '<div id="root">', tools=NODE),
    App(
        "next",
        # The default template downloads its fonts from Google in each build.
        "npx create-next-app@16.4.3 app --yes --empty --skip-install --disable-git",
        "a Next.js server",
        "Hello world",
        tools=NODE,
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
        "npx @angular/cli@22.3.1 new app --defaults --skip-install --skip-git",
        "an Angular site",
        "<app-root>",
        tools=NODE,
        missing_page_status=200,
    ),
    App(
        "angular-ssr",
        "npx @angular/cli@22.3.1 new app --defaults --ssr --skip-install --skip-git",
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
        "astro",
        "npx create-astro@5.2.4 app --template basics --no-install --no-git --yes",
        "an Astro site",
        "To get started",
        asset="/favicon.svg",
        tools=NODE,
        missing_page_status=404,
    ),
    App(
        "astro-by-hand",
        "mkdir app",
        "an Astro site",
        "<h1>Two is 2</h1>",
        asset="/robots.txt",
        files={
            "package.json": by_hand({"start": "astro dev", "build": "astro build"}, {"astro": "7.5.3"}),
            "src/pages/index.astro": "<h1>Two is {1 + 1}</h1>",
            "public/robots.txt": "User-agent: *",
        },
        missing_page_status=404,
    ),
    App(
        "nuxt",
        "npx create-nuxt@3.37.0 app --template minimal --packageManager npm --no-install --no-gitInit --no-modules",
        "a Nuxt server",
        "Welcome to Nuxt",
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
