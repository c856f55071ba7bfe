"""Benchmarks: `make bench BENCH_ARGS=--help`."""
