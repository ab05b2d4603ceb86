"""Our reader of HTTP/1.1 replies agrees with the standard library's, and survives damage."""

import contextlib
import http.client
import io
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsfetch.text import parse_duration
from dsfetch.transfer.faults import Fault
from dsfetch.transfer.protocols.network.messages import Incoming, Response

NAMES = st.sampled_from(["ETag", "x-a", "Last-Modified"])
VALUES = st.text("ab1 ;=:\xe9", max_size=8)


@st.composite
def replies(draw):
    end = draw(st.sampled_from([b"\r\n", b"\n"]))
    parts = draw(st.lists(st.binary(min_size=1, max_size=40), max_size=4))
    headers = draw(st.dictionaries(NAMES, VALUES))
    framing = draw(st.sampled_from(["length", "chunks", "close"]))
    body = b"".join(parts)
    if framing == "length":
        headers["content-LENGTH"] = str(len(body))
    elif framing == "chunks":
        headers["Transfer-Encoding"] = "Chunked"
        extension = draw(st.sampled_from([b"", b";a=b"]))
        body = b"".join(b"%X%s\r\n%s\r\n" % (len(part), extension, part) for part in parts)
        body += b"0\r\n" + draw(st.sampled_from([b"", b"Trailer: x\r\n"])) + b"\r\n"
    lines = [draw(st.sampled_from([b"HTTP/1.1 200 OK", b"HTTP/1.0 206", b"HTTP/1.1 404 \xff"]))]
    lines += [f"{name}:{value}".encode("latin-1") for name, value in headers.items()]
    early = draw(st.sampled_from([b"", b"HTTP/1.1 100 Continue" + 2 * end]))
    return early + end.join([*lines, b"", body])


def read(data, step=1000):
    """As it would arrive in packets of `step` bytes."""
    wire = io.BytesIO(data)
    sock = SimpleNamespace(
        recv=lambda size: wire.read(min(size, step)),
        recv_into=lambda buffer, size: wire.readinto(buffer[: min(size, step)]),
    )
    response = Response(Incoming(sock))
    return response, b"".join(map(bytes, response.body(memoryview(bytearray(16)))))


@given(data=replies(), step=st.integers(1, 200))
def test_a_reply_is_read_as_http_client_reads_it(data, step):
    theirs = http.client.HTTPResponse(SimpleNamespace(makefile=lambda mode: io.BytesIO(data)))
    theirs.begin()

    ours, body = read(data, step)

    assert (ours.status, body) == (theirs.status, theirs.read())
    assert ours.headers == {name.lower(): value.strip(" ") for name, value in theirs.getheaders()}
    assert ours.leaves_connection_ready == (not theirs.will_close)


@given(data=replies(), at=st.integers(0, 300), junk=st.binary(max_size=4))
def test_a_cut_reply_is_never_taken_as_whole_and_a_damaged_one_fails_cleanly(data, at, junk):
    with contextlib.suppress(ConnectionError, Fault):
        read(data[:at] + junk + data[at + 1 :])
    if at < len(data) and read(data)[0].has_an_end:
        with pytest.raises(ConnectionError):
            read(data[:at])


@pytest.mark.parametrize(
    "endless", [b"a: b\r\n" * 600, b"a" * 200_000, b"\r\nHTTP/1.1 102\r\n" * 600]
)
def test_a_head_without_end_is_refused(endless):
    with pytest.raises(Fault):
        read(b"HTTP/1.1 102 Processing\r\n" + endless)


@given(hours=st.integers(0, 99), minutes=st.integers(0, 99), seconds=st.integers(0, 999))
def test_a_length_of_time_may_be_written_in_parts(hours, minutes, seconds):
    assert (
        parse_duration(f"{hours}H {minutes}min{seconds}") == 3600 * hours + 60 * minutes + seconds
    )
