"""Calls a gateway as its user would. It uses urllib, since importing httpx would delay the first word."""

import json
import os
import urllib.request
from http.client import HTTPException, HTTPResponse
from typing import Any

from modelyard.base.problems import UserError
from modelyard.cli.connect.address import ADMIN_KEY_VARIABLE, API_KEY_VARIABLE, Address


class NoGateway(UserError):
    """Nothing listens at the address."""


class Refusal(UserError):
    def __init__(self, message: str, status: int, code: object = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class GatewayClient:
    def __init__(self, address: Address) -> None:
        self.address = address
        keys = (os.environ.get(name, "").strip() for name in (API_KEY_VARIABLE, ADMIN_KEY_VARIABLE))
        self.key = next(filter(None, keys), "")
        # Without the usual handlers, no redirect is followed and no certificate is loaded for plain HTTP.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        if address.is_tls:
            self._opener.add_handler(urllib.request.HTTPSHandler())
        if not address.is_local:
            self._opener.add_handler(urllib.request.ProxyHandler())

    def ask(self, path: str, body: object = None) -> Any:
        with self.open(path, body) as response:
            try:
                return json.load(response)
            except (ValueError, HTTPException):
                raise self.not_a_gateway(response.status) from None

    def open(self, path: str, body: object = None) -> HTTPResponse:
        """A successful response, unread. Starts a gateway if this machine has none at the address."""
        try:
            response = self.send(path, body)
        except NoGateway:
            if not self.address.is_local or self.address.is_tls:
                raise
            from modelyard.cli.connect.background import start_gateway

            start_gateway(self.address, self.is_ready)
            response = self.send(path, body)
        if response.status == 401 and not self.key and self.address.is_local:
            from modelyard.cli.control_client import ControlClient

            if token := ControlClient(self.address.url, None).owner_token():
                response.close()
                self.key = token
                response = self.send(path, body)
        if response.status >= 300:
            with response:
                raise self._refusal(response)
        return response

    def is_ready(self) -> bool:
        try:
            with self.send("/ready", timeout=5) as response:
                return response.status == 200
        except UserError:
            return False

    def send(self, path: str, body: object = None, timeout: float | None = None) -> HTTPResponse:
        """There is no timeout by default, since loading a model can take arbitrarily long."""
        url, data = self.address.url, None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        try:
            request = urllib.request.Request(url + path, data, headers)
            response: HTTPResponse = self._opener.open(request, timeout=timeout)
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            kind = NoGateway if isinstance(cause, ConnectionRefusedError) else UserError
            remedy = "Start one with `modelyard serve`, or say where it is in MODELYARD_URL."
            raise kind(f"No gateway answers at {url} ({cause}). {remedy}") from None
        except ValueError:
            raise UserError(f"The key or the address {url} has a character that HTTP cannot send.") from None
        return response

    def _refusal(self, response: HTTPResponse) -> UserError:
        try:
            error = json.load(response)["error"]
            message, code = str(error["message"]), error.get("code")
        except (ValueError, LookupError, TypeError, HTTPException):
            return self.not_a_gateway(response.status)
        if code == "invalid_api_key":
            message += f"\nThis command takes a key in {API_KEY_VARIABLE}."
        return Refusal(message, response.status, code)

    def not_a_gateway(self, status: int) -> UserError:
        return UserError(
            f"{self.address.url} answered {status}, and is not a modelyard gateway. "
            "Name another address in MODELYARD_URL, such as http://127.0.0.1:8090."
        )
