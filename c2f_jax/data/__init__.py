"""Datasets, image files, output files and augmentation."""
