"""Sketch-to-photo recognition by gradient histograms and a learned metric.

A face is a grayscale uint8 image of `CUFS_SIZE`, H by W. Its descriptor has R overlapping regions
of F features, which the metric projects to K each. A probe is described at S shifts. P is the
number of probes, G the number of gallery faces, and B the batch size.
"""

from c2f_jax.recognition.gallery import Gallery, enrol, identity_ranks
from c2f_jax.recognition.learning import learn_metric

__all__ = ["Gallery", "enrol", "identity_ranks", "learn_metric"]
