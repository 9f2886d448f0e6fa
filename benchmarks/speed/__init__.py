"""fedpath beside its peers. `make bench` runs it, and docs/performance.md explains it."""
