"""Each piece of work that `make bench` times: ours beside a baseline, checked to agree with it."""
