import sys

import pytest
from server import soak


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_server_under_a_cap_survives_kills_new_versions_and_lying_mirrors():
    figures, faults = soak.run(minutes=0.4)

    # So short a run is all warm-up. Only the long one can show a trend.
    assert not [fault for fault in faults if not fault.endswith(" grew")], figures
    assert figures["kills"] and figures["evictions by the server"]
    assert figures["replies with wrong bytes from mirrors"]
