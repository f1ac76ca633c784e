"""The runtime's limits as a server's flags set them. Each refusal names its flag."""

from bittrue import LimitExceeded
from bittrue.limits import Limits
from bittrue.tensor import Shape


class RequestLimits(Limits):
    def check_shape(self, label: str, shape: Shape) -> None:
        try:
            super().check_shape(label, shape)
        except LimitExceeded as error:
            flag = "--max-rank" if len(shape) > self.rank else "--max-elements"
            raise LimitExceeded(f"{error} ({flag})") from None

    def check_work(self, work: int) -> None:
        try:
            super().check_work(work)
        except LimitExceeded as error:
            raise LimitExceeded(f"{error} (--max-op-work)") from None

    def check_totals(self, label: str, elements: int, work: int) -> None:
        try:
            super().check_totals(label, elements, work)
        except LimitExceeded as error:
            flag = "--max-elements" if elements > self.elements else "--max-op-work"
            raise LimitExceeded(f"{error} ({flag})") from None

    def check_input(self, label: str, shape: Shape, elements: int) -> None:
        """`elements` counts this input and those before it."""
        self.check_shape(label, shape)
        if elements > self.elements:
            raise LimitExceeded(f"the request has over {self.elements:,} elements (--max-elements)")
