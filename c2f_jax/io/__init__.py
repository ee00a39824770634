"""Paths, atomic writes, tables and per-file error reporting."""
