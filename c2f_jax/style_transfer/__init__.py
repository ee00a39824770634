"""Few-shot style transfer: sketching in the style of reference drawings, with no training.

The fine stage runs on learned features. Keys are searched and values are mixed by the QP, as
photos and sketches are in the paper, and a decoder maps the mixture back to pixels.

    M     reference drawings        h, w  rows and columns of feature cells, H / 4 and W / 4
"""
