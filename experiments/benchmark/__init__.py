"""Speed benchmarks of the assistant and its peers. `docs/speed.md` describes the method."""
