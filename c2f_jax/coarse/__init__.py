"""The coarse stage: a conditional GAN that generates a sketch from a photo (Eq. 1 and 2).

The networks' inputs and outputs are floats in [0, 1]. No built-in layer mixes a batch's images.
"""
