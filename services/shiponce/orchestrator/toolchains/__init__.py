"""The languages and package managers that builds use: which exist, which version an app wants, and how to fetch one."""
