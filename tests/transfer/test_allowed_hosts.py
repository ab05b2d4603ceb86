"""The patterns of --allow-host, as pure functions. Nothing is looked up or dialled."""

import pytest

from dsfetch.errors import UsageError
from dsfetch.transfer.protocols.network.allowed_hosts import AllowedHosts, NotAllowed

PRIVATE = [
    *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1"),
    *("0.0.0.0", "224.0.0.1", "::1", "::", "fe80::1", "fd00::1", "fec0::1", "ff0e::1"),
    *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
]


@pytest.mark.parametrize(
    ("pattern", "url", "is_allowed"),
    [
        ("Example.ORG.", "https://EXAMPLE.org./a", True),
        ("example.org", "http://example.org:8080/", True),
        ("example.org:443", "http://example.org/", False),
        ("example.org", "https://example.org@evil.example/", False),
        ("example.org", "https://example.org:443@evil.example/", False),
        ("example.org", "https://evil.example#@example.org/", False),
        ("example.org", "https://example.org.evil.example/", False),
        ("example.org", "https://example.org:port/", False),
        ("example.org", "ftp://example.org/", False),
        ("*.example.org", "https://a.b.example.org/", True),
        ("*.example.org", "https://evilexample.org/", False),
        ("*.example.org", "https://evil.example/.example.org", False),
        ("*.example.org", "https://evil.example\\.example.org/", False),
        ("*.example.org", "https://evil.example%2f.example.org/", False),
        ("bücher.example", "https://xn--bcher-kva.example/", True),
        ("*", "http://8.8.8.8/", True),
        ("*", "http://0177.1/", False),
        ("*", "http://a.localhost/", False),
        ("10.1.*", "http://10.1.2.3/", True),
        ("10.1.*", "http://10.1.evil.example/", False),
        ("10.1.0.0/16", "http://[::ffff:10.1.2.3]/", True),
        ("[fd00::1]:80", "http://[fd00::1]/", True),
    ],
)
def test_a_pattern_allows_just_its_hosts(pattern, url, is_allowed):
    assert AllowedHosts([pattern]).allows(url) == is_allowed


@pytest.mark.parametrize("address", PRIVATE)
def test_a_name_may_lead_to_a_private_address_only_if_that_is_listed(address):
    private, public = (0, 0, 0, "", (address, 80)), (0, 0, 0, "", ("8.8.8.8", 80))
    allowed = AllowedHosts(["*", "example.org"])

    assert allowed.among("example.org", [private, public]) == [public]
    with pytest.raises(NotAllowed):
        allowed.among("example.org", [private])
    with pytest.raises(NotAllowed):
        allowed.check_for_a_proxy(address, 80)
    assert AllowedHosts(["0.0.0.0/0", "::/0"]).among("example.org", [private]) == [private]


@pytest.mark.parametrize(
    "text", ["", "https://a.org", "a.org/data", "a.org,b.org", "me@a.org", "1.2"]
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(UsageError):
        AllowedHosts([text])
