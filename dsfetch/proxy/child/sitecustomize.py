"""A child Python runs a copy of this as it starts. Python 2 must be able to read it."""

import os
import sys

if __name__ == "sitecustomize":
    _here, _this = os.path.dirname(os.path.abspath(__file__)), sys.modules[__name__]
    if sys.hexversion >= 0x03060000:  # an older one has only the variables
        __import__("_dsfetch_startup").Patches(_here)

    # Now the `sitecustomize` that this one hides.
    _place = [os.path.abspath(folder) for folder in sys.path].index(_here)
    _entry = sys.path.pop(_place)
    del sys.modules[__name__]
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = _this
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.path.insert(_place, _entry)
