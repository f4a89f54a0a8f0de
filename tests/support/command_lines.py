"""Reads the command line of a process that may end at any moment, such as one from a list of children."""

import psutil


def command_line(process):
    """Returns its words, or none if the process has ended."""
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []
