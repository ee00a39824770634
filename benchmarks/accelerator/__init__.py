"""One command that checks and times an accelerator. It needs no dataset and no network."""
