"""The Cityscapes dataset."""

from dsfetch.formats.cityscapes.scenes import CityscapesSplit

__all__ = ["CityscapesSplit"]  # released pickles look for it here
