"""The product beside its peers. `make bench` runs this; docs/performance.md explains it."""
