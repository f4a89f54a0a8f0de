"""Each app's data folder, which outlives its releases. docs/data.md says what users can rely on.

folder.py    where the data is on disk: creating, seeding, setting aside and erasing it
link.py      making it appear at the app's own path
locks.py     the lock files through which the orchestrator and the keepers take turns
use.py       the keeper's side: pausing or stopping its app when that is asked for
archive.py   the format of a backup
backup.py    an export
restore.py   an import
upkeep.py    what the hosting calls to describe and delete data, and the erasing of deleted data

Every keeper imports this package, so this file imports nothing.
"""
