"""Express sketches and their recognition (Kukharev, Buda and Shchegoleva 2014).

Images are floats in [0, 1], H rows by W columns. A *canvas* is an image that is zero-padded at the
bottom and right, with its true size passed as an array, so one compiled program serves many sizes.
"""
