"""Full-reference image metrics. Images are [..., H, W] floats in [0, 1]."""
