"""Layers that the networks share, and their CPU implementations."""
