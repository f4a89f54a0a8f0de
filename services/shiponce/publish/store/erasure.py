"""The statements by which a purge erases an app's sources and history."""

from shiponce.publish.store.statements import SqlFile

BEGIN_SOURCE_ERASURE = SqlFile.load("erase_sources")
ERASE_HISTORY = SqlFile.load("erase_history")
