"""`run`: a proxy on loopback that answers one program's downloads."""
