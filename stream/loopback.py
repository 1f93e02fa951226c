"""Which hosts only this machine can reach."""

from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    """Judge by the text alone: what a name resolves to can change.

    >>> is_loopback("127.0.0.1"), is_loopback("localhost"), is_loopback("0.0.0.0")
    (True, True, False)
    """
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
