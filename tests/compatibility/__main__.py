"""Fails if today's protos or public Python API would break a program that was written against the release."""

import sys
import tempfile
from pathlib import Path

from tests.compatibility import protos, python_api
from tests.support import released
from tests.support.paths import REPOSITORY


def main(today=REPOSITORY):
    with tempfile.TemporaryDirectory() as folder:
        release = Path(folder)
        released.unpack(release)
        changes = [*protos.breaking_changes(release, today), *python_api.breaking_changes(release, today)]
    name = released.COMMIT[:7]
    if changes:
        advice = f"These changes break programs written against {name}. Keep the released form beside the new one."
        sys.exit("\n".join([*changes, advice]))
    print(f"The protos and the public Python API are compatible with {name}.")


if __name__ == "__main__":
    main()
