"""The pieces that operators' attribute schemas share."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)


def _upper_case(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


def only_numbers(value: Any) -> Any:
    if isinstance(value, bool | str):
        raise ValueError("a number is needed")
    return value


AnyCase = BeforeValidator(_upper_case)
Activation: TypeAlias = Annotated[Literal["NONE", "RELU", "RELU1", "RELU6"], AnyCase]
Integer: TypeAlias = Annotated[int, Field(ge=-(2**31), lt=2**31), BeforeValidator(only_numbers)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(only_numbers)]
Positive: TypeAlias = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(only_numbers)]
# The bound is the largest float32.
Real: TypeAlias = Annotated[
    float, Field(ge=-3.4028235e38, le=3.4028235e38), BeforeValidator(only_numbers)
]


class Attributes(BaseModel):
    """No attributes, and the base of every schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Activated(Attributes):
    activation: Activation = "NONE"


INTEGER_PARAMETERS = (
    "multiplier",
    "shift",
    "left_shift",
    "diff_min",
    "activation_min",
    "activation_max",
)


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [value]


_Shift: TypeAlias = Annotated[int, Field(ge=-31, le=31), BeforeValidator(only_numbers)]


class TakesIntegers(Attributes):
    """The base of schemas in which integers may stand in for scales and a fused activation."""

    @property
    def given_integers(self) -> list[str]:
        return [name for name in INTEGER_PARAMETERS if getattr(self, name, None) is not None]

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = set(INTEGER_PARAMETERS).difference(self.given_integers)
        return {name: value for name, value in dump(self).items() if name not in unused}


class IntegerLimits(TakesIntegers):
    activation_min: Integer | None = Field(None, description="The lowest quantized output")
    activation_max: Integer | None = Field(None, description="The highest quantized output")


class Multipliers(TakesIntegers):
    multiplier: Annotated[tuple[Count, ...], BeforeValidator(_as_list)] | None = Field(
        None, description="In place of scales: a ratio is multiplier * 2^(shift - 31)"
    )
    shift: Annotated[tuple[_Shift, ...], BeforeValidator(_as_list)] | None = Field(
        None, description="Goes with multiplier. Positive is to the left"
    )

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        given = set(self.given_integers)
        if len(given & {"multiplier", "shift"}) == 1:
            raise ValueError("multiplier and shift go together; give both")
        if "left_shift" in given and "multiplier" not in given:
            raise ValueError("left_shift goes with multiplier and shift")
        activation = getattr(self, "activation", "NONE")
        needed = {"RELU6": {"activation_max"}, "RELU1": {"activation_min", "activation_max"}}
        if "multiplier" in given and (missing := needed.get(activation, set()) - given):
            raise ValueError(
                f"{activation} needs a scale, and with multiplier none is read; "
                f"give {' and '.join(sorted(missing))}"
            )
        return self
