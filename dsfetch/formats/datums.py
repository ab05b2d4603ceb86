"""Released pickles look for `LmdbImages` here."""

from dsfetch.formats.lmdb.datums import LmdbImages

__all__ = ["LmdbImages"]
