"""What a Node.js install depends on, and so when a cache may stand in for it."""

import pytest

MANIFEST = {"scripts": {"start": "node a.js"}, "dependencies": {"a": "^1"}}


@pytest.mark.parametrize(
    ("fields", "files"),
    [
        ({"optionalDependencies": {"b": "file:b"}}, {}),
        ({"overrides": {"a": {"b": "file:b"}}}, {}),
        ({"resolutions": {"b": "portal:b"}}, {}),
        ({"dependencies": {"b": "b-1.0.0.tgz"}}, {}),
        ({"dependenciesMeta": {"a": {"injected": True}}}, {}),
        ({}, {"pnpm-workspace.yaml": "injectWorkspacePackages: true"}),
        ({}, {"pnpm-workspace.yaml": "overrides:\n  b: link:b"}),
        ({"dependencies": {"b": "b-1.0.tar.gz"}}, {}),
        ({"optionalDependencies": {"b": "./b"}}, {}),
        ({"resolutions": {"b": "./b"}}, {}),
    ],
)
def test_a_package_from_the_source_must_always_be_installed(plan, fields, files):
    assert plan({"package.json": MANIFEST}).install[-1].inputs
    assert not plan({"package.json": MANIFEST | fields, **files}).install[-1].inputs


def test_a_patch_that_pnpm_is_told_of_is_an_input_wherever_it_is(plan):
    manifest = MANIFEST | {"pnpm": {"patchedDependencies": {"a": "./.patches/a.patch", "@b/c": "fixes/@b__c.diff"}}}
    files = dict.fromkeys([".patches/a.patch", "fixes/@b__c.diff"], "")
    assert files.keys() <= set(plan({"package.json": manifest, **files}).install[-1].inputs)


def test_files_that_scripts_and_settings_name_are_inputs(plan):
    scripts = {"start": "node a.js", "postinstall": "npm run fix", "fix": "node ./tools/fix.js"}
    manifest = {"scripts": scripts, "dependencies": {"a": "patch:a@1#~/.yarn/patches/a.patch"}}
    files = dict.fromkeys(["tools/fix.js", ".yarn/patches/a.patch", "a.js"], "")
    [install] = plan({"package.json": manifest, **files}).install
    assert set(install.inputs) == {"package.json", "tools/fix.js", ".yarn/patches/a.patch"}
    assert install.creates == ("node_modules", "package-lock.json")


@pytest.mark.parametrize(
    ("files", "repeated"),
    [
        ({}, "(npm run prepare)"),
        ({".npmrc": "ignore-scripts=true\r\n"}, ""),
        ({"yarn.lock": "__metadata:\n"}, ""),
    ],
)
def test_only_the_scripts_that_the_install_runs_are_repeated(plan, files, repeated):
    manifest = {"scripts": {"start": "node a.js", "prepare": "husky"}}
    assert plan({"package.json": manifest, **files}).install[-1].if_skipped == repeated
