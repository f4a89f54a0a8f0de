"""Makes small archives in memory."""

import io
import tarfile
import zipfile


def tar(*entries):
    """An entry is a name with bytes, or with a link's type and target."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as packed:
        for name, content in entries:
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            packed.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def zipped(*entries):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in entries:
            packed.writestr(name, content)
    return archive.getvalue()
