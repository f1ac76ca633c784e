"""The server's settings. Each is a flag of `bittrue serve`, and a BITTRUE_* variable."""

from pathlib import Path
from typing import Literal

from pydantic import ByteSize, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from bittrue.limits import MAX_RANK
from bittrue.runtime.thread_pool import MAX_THREADS
from bittrue_service.limits import RequestLimits

_MIB = 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="BITTRUE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    models: Path | None = Field(
        default=None,
        description="A model file, a folder, or hf://OWNER/REPO; the demo model if left out",
    )
    host: str = Field(default="127.0.0.1", description="The address to listen on")
    port: int = Field(default=8000, ge=0, le=65535, description="The port; 0 picks a free one")
    grpc_port: int | None = Field(
        default=None, ge=0, le=65535, description="Also serve gRPC, on this port"
    )
    threads: int | None = Field(
        default=None, ge=1, le=MAX_THREADS, description="Worker threads; by default the usable CPUs"
    )
    processes: int = Field(
        default=1, ge=1, le=256, description="Processes that share the port and the threads"
    )
    model_name: str | None = Field(
        default=None, pattern=r"^[^/]+$", description="The name to serve a lone model under"
    )
    api_key: SecretStr | None = Field(
        default=None, description="A bearer token that all but health and the web page require"
    )
    model_control: bool = Field(default=False, description="Allow loading and unloading by request")
    strict_readiness: bool = Field(
        default=False, description="Be ready only if every model serves, and not just one"
    )
    poll: float | None = Field(
        default=None, gt=0, description="Seconds between looks for new, changed and removed models"
    )
    max_body_bytes: int = Field(
        default=64 * _MIB, ge=1, description="The largest request body, also after decompression"
    )
    max_reply_bytes: int = Field(
        default=256 * _MIB, ge=1, description="The most that a reply's tensors may come to"
    )
    max_json_depth: int = Field(default=32, ge=4, le=200, description="The deepest nesting of JSON")
    max_rank: int = Field(
        default=MAX_RANK, ge=1, le=MAX_RANK, description="The most axes of a tensor"
    )
    max_elements: int = Field(
        default=2**26,
        ge=1,
        description="The most elements in a request's inputs, and in its outputs",
    )
    # Above twice its own default, pillow refuses to open a file.
    max_photo_pixels: int = Field(
        default=50_000_000, ge=1, le=178_956_970, description="The most pixels in a photo"
    )
    max_work: int = Field(
        default=2**39,
        ge=1,
        description="The most operations (about multiply-adds) in a model request",
    )
    max_op_work: int = Field(
        default=2**33, ge=1, description="The most operations in a single-operator request"
    )
    max_bytes_in_flight: int = Field(
        default=256 * _MIB, ge=1, description="The most bytes of bodies and replies held at once"
    )
    max_memory: ByteSize | None = Field(
        default=None,
        gt=0,
        description="The memory to stay within, such as 2GiB; by default the container's limit",
    )
    max_queue: int = Field(default=128, ge=0, description="The most requests waiting for a worker")
    deadline: float = Field(
        default=60, gt=0, description="Seconds from a request's arrival to its reply"
    )
    idle_timeout: float = Field(
        default=15, gt=0, description="Seconds that a client may stall within a request or a reply"
    )
    drain_delay: float = Field(
        default=0, ge=0, description="Seconds to go on serving after SIGTERM, with readiness off"
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="debug, info, warning or error; info logs each request"
    )

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.lower() if isinstance(value, str) else value

    @field_validator("api_key")
    @classmethod
    def _usable_key(cls, key: SecretStr | None) -> SecretStr | None:
        # A key read from a file or a Kubernetes secret often ends in a newline.
        text = key.get_secret_value().strip() if key is not None else None
        if text == "":
            raise ValueError("it must not be blank")
        return SecretStr(text) if text else None

    @property
    def op_limits(self) -> RequestLimits:
        return RequestLimits(self.max_elements, self.max_op_work, self.max_rank)
