"""Real RocketMQ clusters and Java peers, for tests and benchmarks."""
