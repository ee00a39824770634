"""The fine stage: reconstructs a coarse sketch from patches of real ones (Eq. 3 to 14).

Axis names, here and in the rest of the package:

    B     images in a batch            I, J  rows and columns of the patch grid
    M     exemplar pairs in a bank     N     patches, I * J in row-major order
    H, W  image height and width       K     candidates of a patch
    C     channels                     P     side of a patch
    n     patches in a tile

Pixels are floats in [0, 1], and 1 is white. Features are any finite floats.
"""
