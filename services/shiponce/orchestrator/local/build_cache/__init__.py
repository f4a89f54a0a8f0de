"""Each app's build cache: its package downloads, its installed dependencies and its frameworks' own caches.

The cache holds each part twice. No build or server ever sees the *saved* copy, so none can spoil it. A build takes the
*spare* copy with a few renames, and a new spare is made in the background. A release shares no file with the cache.

A build leaves an *offer* in its artifact: the parts that it wants saved, and those that it wants kept as they are. The
cache *accepts* the offer only if that build goes live, and then saves it in the background. A preview's build
copies from the saved copy, and makes no offer.

locations.py   which folders are cached
keys.py        what must be the same for a part to be used again
session.py     one build's use of the cache. It runs in the build's worker, and does nothing slow
store.py       one app's cache on disk
upkeep.py      the orchestrator's side: saving after the switch, and evicting
trees.py       listing, copying and moving folders that an app's code has written
"""
