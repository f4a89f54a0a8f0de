import pytest

from shiponce.orchestrator.build_plan import BuildCommand, ContainerPlan, ProcessPlan, StaticSitePlan, detect
from shiponce.orchestrator.failures import BuildFailed


@pytest.fixture
def plan(tmp_path):
    def plan(files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return detect(tmp_path)

    return plan


def test_each_file_outranks_those_before_it(plan):
    assert plan({"index.html": ""}) == StaticSitePlan((), (".",))
    assert plan({"package.json": '{"scripts": {"build": "x"}}'}).outputs[0] == "dist"
    assert plan({"package.json": '\ufeff{"scripts": {"start": "x"}}'}).start == "npm start"
    process = plan({"Procfile": "\ufeffworker: a\r\n\r\nweb: b c:d\r\n", "requirements.txt": ""})
    assert isinstance(process, ProcessPlan) and process.start == "b c:d"
    assert [command.required_program for command in process.build] == ["python3", "", "npm"]
    assert plan({"Dockerfile": ""}) == ContainerPlan((), "Dockerfile")
    assert plan({"Shiponce.toml": "\ufeffbuild = 'make'\r\noutput = '.\\a\\b'\r\n"}) == StaticSitePlan(
        (BuildCommand("make"),), ("a/b",)
    )


def test_files_as_windows_names_them(plan):
    with pytest.raises(BuildFailed, match="Rename it to Procfile"):
        plan({"Procfile.txt": "web: a", "index.html": "", "Requirements.TXT": ""})
    assert plan({"procfile": "web: a"}).build[-1].text.endswith("-r Requirements.TXT")
    with pytest.raises(BuildFailed, match=r"Rename it to package\.json"):
        plan({"package.json.txt": "{}"})


@pytest.mark.parametrize(
    ("build", "steps"), [("npm ci&&tsc", 1), ("uv sync", 1), ("npm run build:ci", 2), ("node sync-assets.js", 2)]
)
def test_dependencies_are_installed_unless_the_build_does_it(plan, build, steps):
    assert len(plan({"shiponce.toml": f'build = "{build}"\nstart = "a"', "package.json": "{}"}).build) == steps


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("shiponce.toml", 'ouput = "a"', "Did you mean output"),
        ("shiponce.toml", "output = dist", "not valid TOML"),
        ("shiponce.toml", "output = 1", "must be text"),
        ("shiponce.toml", 'output = "../a"', "inside the source"),
        ("shiponce.toml", 'output = "a"\nstart = "b"', "exactly one"),
        ("shiponce.toml", 'output = "a"'.encode("utf-16"), "UTF-16"),
        ("shiponce.toml", r'output = "dist\browser"', "Write paths with /"),
        ("shiponce.toml", r'dockerfile = "docker\test"', "Write paths with /"),
        ("shiponce.toml", r'start = "node bin\run.js"', "Write paths with /"),
        ("shiponce.toml.txt", "", "Rename it"),
        ("shiponce.toml", '#\xa0\nstart = "npm\xa0start"', "Line 2 of shiponce.toml has a no-break space"),
        ("Procfile", "web: npm\xa0start", "no-break space"),
        ("package.json", "[]", "must be an object"),
        ("package.json", "{}", '"start" or "build"'),
        ("Procfile", "worker: a", "no web process"),
        ("Index.HTML", "", "no index.html"),
        ("notes.md", "", "has notes.md"),
    ],
)
def test_a_mistake_gets_its_cure(plan, name, content, said):
    with pytest.raises(BuildFailed, match=said):
        plan({name: content})
