"""From failures to words: which failed alike, and a step for each cause that can work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from dsfetch import progress
from dsfetch.text import some
from dsfetch.transfer.replies import Cause, Fault, Kind
from dsfetch.transfer.urls import host_of, short_name

_CONNECT = "Connect to a network. If this one reaches the internet by a proxy, set HTTPS_PROXY."
_SET_CA = "set SSL_CERT_FILE to a PEM file that has it"
_STEPS = {
    Cause.NO_NETWORK: _CONNECT,
    Cause.NO_DNS: _CONNECT,
    Cause.OPEN_FILES: "Raise the limit with `ulimit -n 1024`, or use --connections 1.",
    Cause.PROXY_DOWN: "Start that proxy. If you no longer use it, correct or unset its setting.",
    Cause.PROXY_SETTING: "Correct that proxy setting, or unset it.",
    Cause.PROXY_LOGIN: "Give the proxy's login in its variable: http://USER:PASSWORD@HOST:PORT",
    Cause.PROXY_LOGIN_METHOD: "dsfetch cannot log in that way. Start a local relay that can, such "
    "as px, and set HTTPS_PROXY and HTTP_PROXY to the relay.",
    Cause.PROXY_BLOCKS: "Ask the proxy's admin to allow the host. If the host needs no proxy, add "
    "it to NO_PROXY.",
    Cause.CERTIFICATE_DATE: "If this machine's date is right, only the site can mend that. A "
    "browser lets you go on anyway.",
    Cause.CERTIFICATE_NAME: "Open the URL in a browser. This network may want a login first. If "
    "not, the site is set up wrongly, and a browser lets you go on anyway.",
    Cause.PRIVATE_CA: f"If you trust that CA, such as your company's, {_SET_CA}.",
    Cause.UNKNOWN_ISSUER: f"If your company has its own CA, {_SET_CA}. Otherwise the site leaves "
    "out an intermediate certificate, which a browser finds by itself.",
    Cause.BAD_TLS: "Only the site can mend its TLS. A browser may still accept it.",
    Cause.NOT_TLS: "Check the URL's port, or write http://. A network's login page can also cause "
    "this: open the URL in a browser.",
    Cause.CLIENT_CERTIFICATE: "Use a browser that has your certificate. In Python, pass client= a "
    "requests.Session with `cert`.",
    Cause.LOGIN: "Check your login for that host: in ~/.netrc, or the mirror's `token_env`.",
    Cause.FORBIDDEN: "The host refuses this request. It may need a login in ~/.netrc, or block "
    "your network, or the link may have expired.",
    Cause.WEB_PAGE: "Open the URL in a browser. The site, or this network, may want a login.",
    Cause.FOLDER: "Give a folder's URL alone, with no hash. In a list of URLs, end it with /.",
    Cause.CHALLENGE: "That site lets only browsers in.",
    Cause.QUOTA: "Try again later, or give a longer --wait. A login may raise the limit.",
    Cause.UNKNOWN_HOST: "Check the host's name. If this network needs a proxy, set HTTPS_PROXY.",
    Cause.NO_ANSWER: "The host is down, or this network blocks it. Run the same command later, or "
    "set HTTPS_PROXY if the network needs a proxy.",
    Cause.PASSING: "Run the same command. What has arrived is kept.",
}
_OF_THE_PROXY = frozenset(
    {Cause.PROXY_DOWN, Cause.PROXY_SETTING, Cause.PROXY_LOGIN, Cause.PROXY_LOGIN_METHOD}
)
# With these, no other host would do better.
OF_THIS_MACHINE = _OF_THE_PROXY | {Cause.NO_NETWORK, Cause.NO_DNS, Cause.OPEN_FILES}
# With these, the way on is a browser, here or on another machine.
FOR_A_BROWSER = frozenset(
    {
        *(Cause.NO_NETWORK, Cause.NO_DNS, Cause.CERTIFICATE_DATE, Cause.CERTIFICATE_NAME),
        *(Cause.UNKNOWN_ISSUER, Cause.BAD_TLS, Cause.CLIENT_CERTIFICATE, Cause.CHALLENGE),
    }
)
OF_A_FOLDER = frozenset({Cause.FOLDER, Cause.WEB_PAGE})  # its page may have any title
_NO_NETWORK = {
    Cause.NO_NETWORK: "there is no network",
    Cause.NO_DNS: "there is no network or no DNS",
}


def causes_of(faults: Mapping[str, Fault]) -> frozenset[Cause]:
    """`faults` are by URL."""
    causes = frozenset(fault.cause for fault in faults.values())
    if causes <= {Cause.NO_NETWORK}:
        return causes
    # With no network, Windows and macOS say of each name that it does not exist.
    is_one_name = causes == {Cause.UNKNOWN_HOST} and len(set(map(_host_name, faults))) == 1
    if causes <= {*_NO_NETWORK, Cause.UNKNOWN_HOST} and not is_one_name:
        return frozenset({Cause.NO_DNS})
    return causes


def describe(faults: Mapping[str, Fault]) -> str:
    """What follows a colon: a line for each way in which URLs failed. -v shows each URL."""
    for url, fault in faults.items():
        progress.detail(f"{url}: {_reason(fault)}")
    for cause, words in _NO_NETWORK.items():
        if causes_of(faults) == {cause}:
            return f" {words}."
    groups: dict[object, dict[str, Fault]] = {}
    for url, fault in faults.items():
        # Each silence has its own length, and each wrong file is worth its own line.
        key = {Kind.SILENT: fault.kind, Kind.WRONG: url}.get(fault.kind, fault.reason)
        groups.setdefault(key, {})[url] = fault
    return "".join(f"\n  {_line(group)}" for group in groups.values())


def steps_for(causes: Iterable[Cause]) -> list[str]:
    """The likeliest to help comes first."""
    wanted = set(causes)
    if wanted & _OF_THE_PROXY:  # behind a proxy, it is usual that there is no other way out
        wanted -= _NO_NETWORK.keys()
    return list(dict.fromkeys(step for cause, step in _STEPS.items() if cause in wanted))


def own_steps(faults: Mapping[str, Fault]) -> list[str]:
    return list(dict.fromkeys(step for fault in faults.values() for step in fault.steps))


def _line(group: Mapping[str, Fault]) -> str:
    fault = min(group.values(), key=lambda fault: fault.is_of_other_file)
    if len(group) == 1:
        return f"{next(iter(group))}: {_reason(fault)}"
    hosts = list(dict.fromkeys(map(_host_name, group)))
    return f"{len(group)} URLs on {some(hosts, 3)}: {_reason(fault)}"


def _reason(fault: Fault) -> str:
    prefix = "not tried, as other files failed: " if fault.is_of_other_file else ""
    return prefix + fault.reason


def _host_name(url: str) -> str:
    return short_name(host_of(url))
