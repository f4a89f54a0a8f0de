"""Tests of the kubernetes back end on a real node. `make test-cluster` runs them."""
