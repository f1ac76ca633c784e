"""The bodies of the OpenAI routes."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, StrictBool, StrictInt, StrictStr, field_validator

from bittrue_service.wire.request_schemas import Name, Strict

_Tokens = Annotated[list[StrictInt], Field(fail_fast=True)]


class EmbeddingsRequest(Strict):
    input: (
        StrictStr
        | Annotated[list[StrictStr], Field(fail_fast=True)]
        | _Tokens
        | Annotated[list[_Tokens], Field(fail_fast=True)]
    )
    model: Name | None = Field(default=None, description="Optional if only one model takes text")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[StrictInt, Field(ge=1)] | None = Field(
        default=None, description="Keep this many, before normalizing"
    )
    truncate: StrictBool | None = Field(default=None, description="Cut a text that is too long")
    user: str | None = Field(default=None, description="Ignored")

    @field_validator("input", mode="before")
    @classmethod
    def _name_a_stray_item(cls, given: object) -> object:
        """The union's own error would name no index."""
        for index, each in enumerate(given if isinstance(given, list) else ()):
            if type(each) not in (str, int, list):
                raise ValueError(f"input[{index}] is neither a text nor token ids")
        return given


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Usage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class EmbeddingsReply(BaseModel):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: Usage


class OpenAiError(BaseModel):
    message: str
    type: Literal["invalid_request_error", "server_error"]
    param: None
    code: None


class OpenAiErrorReply(BaseModel):
    error: OpenAiError


class TextModel(BaseModel):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class TextModels(BaseModel):
    object: Literal["list"]
    data: list[TextModel]
