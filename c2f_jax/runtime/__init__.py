"""Batching, sharding, hosts, caches, and the forms that are fast on a CPU."""
