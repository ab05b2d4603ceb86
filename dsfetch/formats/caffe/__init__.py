"""Caffe's nets and blobs."""
