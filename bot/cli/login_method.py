"""The ways to log Codex in."""

from enum import StrEnum


class Method(StrEnum):
    DEVICE_CODE = "device-code"
    API_KEY = "api-key"
