"""Runs the whole stack on one machine, for `shiponce dev` and `shiponce demo`."""
