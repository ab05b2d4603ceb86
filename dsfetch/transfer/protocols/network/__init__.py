"""From a host's name to a socket: proxies, Happy Eyeballs and TLS. Each client shares these."""
