"""Scripts that make the bundled files. They are not in the wheel."""
