import random
from pathlib import Path

import lmdb
import pytest

import dsfetch
from dsfetch.formats.lmdb.pages import Database
from support.files import noise, write

# Keys of odd and even sizes, values that take several pages, and enough for pages of branches.
RECORDS = {b"%d" % n: noise(9000 if n % 50 == 0 else n % 300, n) for n in range(600)}


def written(major):
    with lmdb.open("db", lib_version=major) as database, database.begin(write=True) as writing:
        for key, value in RECORDS.items():
            writing.put(key, value)
    return Path("db", "data.mdb")


def records_in(path):
    database = Database(path)
    return {key: database.data[start:stop] for key, start, stop in database.records()}


@pytest.mark.parametrize("major", [0, 1])
def test_files_of_lmdb_0_9_and_1_0_are_read(major):
    path = written(major)

    assert records_in(path) == RECORDS
    assert dsfetch.inspect(path)["format"] == "lmdb"


@pytest.mark.parametrize(("at", "byte", "cause"), [(28, 2, "format 2"), (53, 0x20, "encrypted")])
def test_other_kinds_of_lmdb_are_named(at, byte, cause):
    data = bytearray(written(1).read_bytes())
    page_size = int.from_bytes(data[48:52], "little")
    data[at] = data[page_size + at] = byte

    with pytest.raises(dsfetch.DataError, match=cause):
        Database(write(Path("other.mdb"), bytes(data)))


def test_a_lost_page_of_lmdb_1_0_is_found():
    data = bytearray(written(1).read_bytes())
    page_size = int.from_bytes(data[48:52], "little")
    data[2 * page_size : 3 * page_size] = random.Random(0).randbytes(page_size)

    with pytest.raises(dsfetch.DataError, match="page 2 is lost"):
        records_in(write(Path("damaged.mdb"), bytes(data)))
