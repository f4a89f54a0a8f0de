"""Runs the whole stack on one machine, for `shiponce dev` and `shiponce demo`. `stack.py` is the place to start.

The checks of `shiponce doctor` are here too, and start in `checks.py`.
"""
