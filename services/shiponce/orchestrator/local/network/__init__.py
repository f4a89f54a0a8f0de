"""Gives each build and each server a network namespace of its own.

    gateway ──► 127.0.0.1:<instance's port> ──► relay ──► the port that the app listens on
    the app ──► pasta ──► other machines, and the open ports of the host's loopback

The orchestrator decides what a network may reach (`mode`, `policy`, `loopback`, `firewall`), and writes that in a
`spec`. A keeper or a build starts the network (`namespace`). One process runs inside it (`holder`, `relay`,
`app_port`). pasta, a program of the passt project, carries the namespace's outgoing traffic without needing root.

This file imports nothing, because every keeper and holder imports it and must use little memory.
"""
