"""Opening a connection: TCP or a unix socket, TLS, and the proxy that the environment names."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl

from aiohappyeyeballs import start_connection

from modelyard.base.tls import tls_context
from modelyard.config.origin import Origin
from modelyard.delivery.failure import Cause, no_response
from modelyard.delivery.http.connection import Connection

_HEAD_START = 0.25  # seconds that each of a host's addresses has over the next (RFC 8305)


async def dial(origin: Origin, timeout: float) -> Connection:
    loop = asyncio.get_running_loop()
    connection = Connection(loop)
    try:
        async with asyncio.timeout(timeout):
            if origin.is_unix_socket:
                await loop.create_unix_connection(lambda: connection, origin.host)
            elif origin.is_tls:
                await _dial_tls(connection, origin)
            elif origin.is_ip_address:
                await loop.create_connection(lambda: connection, origin.host, origin.port)
            else:
                await loop.create_connection(lambda: connection, sock=await _race_addresses(origin))
    except TimeoutError:
        raise no_response(Cause.CONNECT, f"no connection within {timeout:g}s") from None
    except ssl.SSLCertVerificationError as error:
        raise no_response(
            Cause.CONNECT, f"its TLS certificate is not trusted ({error.verify_message})"
        ) from None
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise no_response(Cause.CONNECT, f"cannot connect ({reason})") from None
    return connection


async def _race_addresses(origin: Origin) -> socket.socket:
    """uvloop would try them one after another, and so wait out an address that is silent."""
    found = await asyncio.get_running_loop().getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
    return await start_connection(found, happy_eyeballs_delay=_HEAD_START)


async def _dial_tls(connection: Connection, origin: Origin) -> None:
    loop = asyncio.get_running_loop()
    context, proxy = await asyncio.to_thread(_tls_route, origin)
    sock = await (_race_addresses(origin) if proxy is None else _tunnel(proxy, origin))
    await loop.create_connection(lambda: connection, sock=sock, ssl=context, server_hostname=origin.host)


async def _tunnel(proxy: str, origin: Origin) -> socket.socket:
    import python_socks
    from python_socks.async_.asyncio import Proxy

    try:
        tunnel: socket.socket = await Proxy.from_url(proxy, rdns=True).connect(origin.host, origin.port)
    except ValueError:
        raise OSError("HTTPS_PROXY must be an http:// or socks5:// URL with a port") from None
    except python_socks.ProxyError as error:
        raise OSError(f"the proxy answered {error}") from None
    return tunnel


def _tls_route(origin: Origin) -> tuple[ssl.SSLContext, str | None]:
    """Reads the system's certificates and proxy settings, which can block."""
    return tls_context(), proxy_for(origin)


def proxy_for(origin: Origin) -> str | None:
    if not origin.is_tls:
        return None
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{origin.host}:{origin.port}"):
        return None
    if _is_in_ranges(origin.host, proxies.get("no", "")):
        return None
    return proxy.replace("socks5h://", "socks5://") if "://" in proxy else f"http://{proxy}"


def _is_in_ranges(host: str, no_proxy: str) -> bool:
    """urllib knows no CIDR ranges. As in curl, a name is not looked up to match one."""
    for entry in no_proxy.replace(",", " ").split():
        with contextlib.suppress(ValueError):
            network = ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
            if ipaddress.ip_address(host) in network:
                return True
    return False
