"""The sources that callers publish. Each has a front page of its own, so a visitor can tell which one is live."""

import io
import os
import shutil
import tarfile
import zipfile

from tests.chaos.history import Edit
from tests.chaos.world import TTL_SECONDS

# Both must be where a sandboxed app looks. busybox starts far sooner.
SERVER = "busybox httpd -f -p $PORT" if shutil.which("busybox", path=os.defpath) else "python3 -m http.server $PORT"


def site(name):
    return Edit(name), _archive(name)


def built(name, lines, pause=0.0, fails=False):
    """Its command also prints the lines by which `host.survives_restarts` can tell that it ran twice."""
    begin = "run=$(od -An -N8 -tx8 /dev/urandom); echo run $run; [ ! -e ran ] || echo run again; echo > ran || exit 1"
    build = f"{begin}; for n in $(seq {lines}); do echo line $n; sleep {pause}; done; echo run $run; exit {int(fails)}"
    return Edit(name, lines, "BUILD" if fails else ""), _archive(name, build=build, output=".")


def server(name, fails=False):
    edit = Edit(name, fails="UNHEALTHY" if fails else "", is_process=True)
    return edit, _archive(name, start="exit 1" if fails else SERVER)


def choose(random, name, may_be_process):
    """Most are sites with nothing to build, which keeps a long run cheap."""
    roll = random.random()
    if roll < 0.02:
        return built(name, 1, pause=TTL_SECONDS * 1.5)  # silent for longer than the expiry
    if roll < 0.07:
        return built(name, 3, fails=True)
    if roll < 0.22:
        return built(name, 6, pause=random.choice([0.02, 0.1, 0.2]))
    if roll < 0.6 and may_be_process:
        return server(name, fails=roll < 0.26)
    return site(name)


def repacked(archive):
    """The same files as another program would pack them: a zip with a wrapping folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as original, zipfile.ZipFile(packed, "w") as copy:
        for member in original:
            copy.writestr(f"app/{member.name}", original.extractfile(member).read())
    return packed


def _archive(name, **settings):
    files = {"index.html": name}
    if settings:
        files["shiponce.toml"] = "".join(f"{key} = '{value}'\n" for key, value in settings.items())
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed
