"""Reads and changes settings with the requests that kafka-configs sends."""

from collections.abc import Mapping
from contextlib import closing
from enum import IntEnum

from harness.codec import Message
from harness.link import Link
from harness.wire import Access

_SET, _DELETE = 0, 1

Changes = Mapping[str, object]
"""A setting without a value is deleted."""


class Resource(IntEnum):
    TOPIC = 2
    BROKER = 4
    LOGGERS = 8
    GROUP = 32


class LiveSettings:
    """Those of one resource, as the node at `address` has them."""

    def __init__(
        self, address: str, kind: Resource, name: str | int, access: Access | None = None
    ) -> None:
        self._address, self._access = address, access
        self._resource = {"resource_type": kind, "resource_name": str(name)}

    def try_change(self, changes: Changes, *, validate_only: bool = False) -> tuple[int, str]:
        """Returns the error's code and message."""
        configs = [
            {"name": name, "config_operation": _SET, "value": str(value)}
            if value is not None
            else {"name": name, "config_operation": _DELETE, "value": None}
            for name, value in changes.items()
        ]
        resources = [{**self._resource, "configs": configs}]
        answer = self._ask("IncrementalAlterConfigs", 1, resources, validate_only=validate_only)
        [result] = answer["responses"]
        return result["error_code"], result["error_message"] or ""

    def change(self, changes: Changes) -> None:
        code, message = self.try_change(changes)
        assert code == 0, message

    def refusal(self, changes: Changes) -> str:
        code, message = self.try_change(changes)
        assert code != 0, f"{list(changes)} was accepted"
        return message

    def try_describe(self) -> Message:
        resources = [{**self._resource, "configuration_keys": None}]
        answer = self._ask("DescribeConfigs", 4, resources, include_synonyms=True)
        result: Message = answer["results"][0]
        return result

    def describe(self) -> dict[str, Message]:
        result = self.try_describe()
        assert result["error_code"] == 0, result
        return {config["name"]: config for config in result["configs"]}

    def value(self, name: str) -> str | None:
        value: str | None = self.describe()[name]["value"]
        return value

    def _ask(self, api: str, version: int, resources: object, **fields: object) -> Message:
        with closing(Link(self._address, "configs", self._access)) as link:
            return link.ask(api, version, resources=resources, **fields)
