"""The parts of benches/performance.py, and the programs that it measures."""
