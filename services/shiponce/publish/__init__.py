"""The Publish service: it decides who deploys, runs their deployments, and tells every watcher."""
