"""The hub: a Flower SuperLink on loopback, behind a TLS gateway that only enrolled sites pass."""
