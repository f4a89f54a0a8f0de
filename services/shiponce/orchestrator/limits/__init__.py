"""Limits on the memory, processes, CPU share and disk space of builds and process apps.

spec        the limits of one command, and the message for each
enforcer    holds one running command to its limits
cgroup      one command's cgroup, on v1 or v2
hierarchy   where cgroups can be created, and the removal of abandoned ones
processes   measures a command's processes through /proc
disk        measures a command's files
builds      runs a build's command under its limits

Each running app has a keeper process, which imports `enforcer`. To save memory, that and its modules import little.
"""
