"""Face detection, alignment and segmentation, and detection of duplicate photos.

A point is the complex number x + iy, in pixels, with 0 at the centre of the top left pixel.
Lengths relative to a face are in units of its interocular distance (IOD).
"""

from c2f_jax.faces.detection import find_eyes
from c2f_jax.faces.template import align_faces

__all__ = ["align_faces", "find_eyes"]
