import io
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from dsfetch.formats.arrays import mat
from support.files import write

INT8, UTF8 = b"\1", b"\x10"  # the types that writers give to a name


@pytest.mark.parametrize(
    ("name", "encoding", "kind"),
    [("图像", "utf-8", UTF8), ("图像", "utf-8", INT8), ("größen", "latin-1", INT8)],
)
def test_names_that_are_not_ascii_are_read(name, encoding, kind):
    scipy.io.savemat(saved := io.BytesIO(), {"QQQQQQ": np.eye(2)})
    length = b"\0\0\0\6\0\0\0"
    data = saved.getvalue().replace(
        INT8 + length + b"QQQQQQ", kind + length + name.encode(encoding)
    )

    found = mat.read_arrays(write(Path("a.mat"), data))

    assert list(found) == [name] and np.array_equal(found[name], np.eye(2))
