"""The papers' protocols, and reports."""
