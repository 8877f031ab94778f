"""The type of a config key that holds a server's URL."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator


def checked_address(url: str, key_place: str = "an environment variable") -> str:
    address = urlsplit(url)
    if "@" in url or address.query or address.fragment:  # the config is stored and shown
        raise ValueError(f"it must be an address alone; a key goes in {key_place}")
    is_plain = url.isascii() and url.isprintable() and " " not in url
    if not is_plain or address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
        raise ValueError("it must be an address such as http://127.0.0.1:8000")
    return url.rstrip("/")


Address = Annotated[str, AfterValidator(lambda url: checked_address(url))]
