"""HTTP downloads, and their retry policy."""

import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ...core.errors import InputError

if TYPE_CHECKING:
    from requests import Response

#: The connect and read timeout of each request.
_TIMEOUT_SECONDS = 30.0
#: The delay before each retry, unless Retry-After specifies a longer one.
_BACKOFF_SECONDS: tuple[float, ...] = (0.5, 2.0, 6.0)
#: A longer Retry-After fails the download immediately.
_MAX_RETRY_AFTER_SECONDS = 120.0
#: HTTP statuses that apply to every URL of a host.
_UNAVAILABLE_STATUSES = (429, 503)
#: HTTP statuses after which a request is retried.
_RETRYABLE_STATUSES = (*_UNAVAILABLE_STATUSES, 408, 500, 502, 504)
_LOG = logging.getLogger("simplemc_swarm.download")


class Downloader:
    """A client for a series of downloads, which exhausts its retries at most once per host.

    After that, a host that was unreachable or unavailable receives no further request, and any
    other host receives one request for each file.
    """

    def __init__(self) -> None:
        self._hosts_without_retries: set[str] = set()
        self._unavailable_hosts: dict[str, str] = {}

    def download_file(self, url: str, target: Path) -> None:
        """Write the content of `url` to `target`.

        Raises:
            InputError: With the cause of the last attempt's failure.
        """
        import requests

        host = urlsplit(url).netloc
        if host in self._unavailable_hosts:
            cause = self._unavailable_hosts[host]
            raise InputError(f"skipped, because the last request to {host} failed with {cause}")
        backoffs = () if host in self._hosts_without_retries else _BACKOFF_SECONDS
        for backoff in (*backoffs, None):
            try:
                return _request_file(url, target)
            except requests.RequestException as error:
                if (response := error.response) is None:
                    cause, retry_after = type(error).__name__, 0.0
                    is_unavailable = isinstance(error, requests.ConnectionError | requests.Timeout)
                else:
                    cause = f"HTTP {response.status_code} {response.reason}"
                    if response.status_code not in _RETRYABLE_STATUSES:
                        raise InputError(cause) from error
                    if retry_after := _parse_retry_after(response):
                        cause += f", Retry-After: {response.headers['Retry-After']}"
                    is_unavailable = response.status_code in _UNAVAILABLE_STATUSES
                if backoff is None or retry_after > _MAX_RETRY_AFTER_SECONDS:
                    self._hosts_without_retries.add(host)
                    if is_unavailable:
                        self._unavailable_hosts[host] = cause
                    raise InputError(cause) from error
                delay = max(backoff, retry_after)
                _LOG.warning("%s: %s; retrying in %.3g s", _get_file_name(url), cause, delay)
                time.sleep(delay)


def _parse_retry_after(response: Response) -> float:
    """Return the delay in seconds (RFC 9110, §10.2.3), or 0 for a missing or invalid header."""
    from urllib3.exceptions import InvalidHeader
    from urllib3.util import Retry

    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader, ValueError:
        return 0.0


def _request_file(url: str, target: Path) -> None:
    import requests

    with requests.get(url, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        response.raise_for_status()
        with target.open("wb") as file:
            for chunk in response.iter_content(1 << 18):
                file.write(chunk)
                _LOG.info("%s, %.1f MB", _get_file_name(url), file.tell() / 1e6)


def _get_file_name(url: str) -> str:
    return urlsplit(url).path.rpartition("/")[2]
