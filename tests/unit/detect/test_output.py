import subprocess

import pytest

from shiponce.orchestrator.detect import OutputFinder
from shiponce.orchestrator.failures import BuildFailed


@pytest.fixture
def served(plan, tmp_path):
    def served(uploaded, written, script="true"):
        site = plan({"package.json": {"scripts": {"build": "x"}}, **dict.fromkeys(uploaded, "old")})
        finder = OutputFinder(tmp_path, site)
        for path in written:
            script += f" && mkdir -p $(dirname {path}) && rm -f {path} && echo new > {path}"
        subprocess.run(script, shell=True, cwd=tmp_path, check=True)
        return finder.find()

    return served


@pytest.mark.parametrize(
    ("uploaded", "written", "folder"),
    [
        (["dist/index.html"], ["build/index.html"], "build"),
        (["public/index.html"], ["dist/shop/browser/index.html", "dist/shop/licenses.txt"], "dist/shop/browser"),
        ([], ["www/index.html", "www/about/index.html", "node_modules/a/index.html"], "www"),
        ([], ["docs/.vitepress/dist/index.html"], "docs/.vitepress/dist"),
        ([], [".next/server/app/index.html", "out/index.html"], "out"),
        (["dist/index.html", "public/index.html"], ["public/style.css"], "public"),
    ],
)
def test_the_folder_that_the_build_wrote_is_served(served, uploaded, written, folder):
    assert served(uploaded, written)[0] == folder


def test_a_copy_that_keeps_its_time_counts_as_written(served):
    assert served(["dist/index.html", "src/index.html"], [], "cp -a src site")[0] == "site"


def test_the_log_says_what_is_not_from_this_build_or_not_served(served):
    assert served(["dist/index.html"], []) == (
        "dist",
        ["Serving dist as it was uploaded. The build wrote nothing in it."],
    )
    folder, notes = served([], ["coverage/index.html", "build/index.html"])
    assert folder == "build" and notes[1] == "The build also wrote coverage, which is not served."


@pytest.mark.parametrize(
    ("uploaded", "written", "folder"), [([], ["a/index.html", "b/index.html"], "a"), (["index.html"], ["a.css"], ".")]
)
def test_when_unsure_it_gives_settings_that_work(served, plan, uploaded, written, folder):
    with pytest.raises(BuildFailed) as refusal:
        served(uploaded, written)
    settings = str(refusal.value).splitlines()[1:]
    site = plan({"shiponce.toml": "\n".join(settings)})
    assert site.output == folder and [command.text[:11] for command in site.commands] == ["npm install", "npm run bui"]


@pytest.mark.parametrize(("script", "is_named"), [("dist/assets/a.js", True), ("dist/shop/assets/a.js", False)])
def test_a_site_that_was_built_for_another_path_is_named(served, script, is_named):
    _, notes = served([script], [], """echo '<script src="/shop/assets/a.js">' > dist/index.html""")
    assert any("expects to be under /shop/" in note for note in notes) == is_named


def test_private_files_that_the_build_puts_in_the_site(served, plan):
    assert "dist/a.db is a database file" in served([], ["dist/index.html", "dist/a.db"])[1][1]
    with pytest.raises(BuildFailed, match=r"server code \(dist/index.js\)") as refusal:
        served([], ["dist/index.html"], """echo 'import express from "express"' > dist/index.js""")
    assert plan({"shiponce.toml": str(refusal.value).partition("\n")[2]}).output == "dist"
