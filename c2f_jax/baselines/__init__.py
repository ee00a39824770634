"""The patch-based baselines of the first paper's Table 1, built from the fine stage's parts."""
