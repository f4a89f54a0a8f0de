"""Writes small sources for tests."""

import json


def write(folder, files):
    """Writes each file, as JSON if it is given as a dict, and returns the folder."""
    for name, content in files.items():
        content = json.dumps(content) if isinstance(content, dict) else content
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder
