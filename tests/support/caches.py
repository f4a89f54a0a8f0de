"""Cache folders for the tests that fetch toolchains."""

from shiponce import programs


def cache_without_toolchains(folder):
    """Makes a cache folder that shares the usual one's programs and package index, so that it need not fetch those."""
    for name in ("caddy", "bwrap", "pasta"):
        programs.find(name)
    folder.mkdir()
    for path in programs.cache_dir().glob("*"):
        if path.is_dir() and not path.name.startswith("toolchains"):
            (folder / path.name).symlink_to(path)
    return folder
