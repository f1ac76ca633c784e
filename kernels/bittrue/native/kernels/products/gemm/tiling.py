"""The cost model that chooses a convolution's tiles. Costs count vector instructions."""

from collections.abc import Iterator
from dataclasses import dataclass

from bittrue.native.builder import Builder, Position, least
from bittrue.native.isa import Dot, Isa
from bittrue.native.kernels.common.strided import even_share
from bittrue.native.kernels.products.gemm.channels import Channels
from bittrue.sizes import ceil_div, estimate, is_fixed, maximum, minimum

# A band's inputs and outputs should fit the first-level cache. Where the weights are larger than
# that, reading them again for each band costs more, so the band grows, within the second level.
_SMALL_BAND_BYTES = 16 * 1024
_LARGE_BAND_BYTES = 256 * 1024
_MAX_PIXELS = 14
# With more of them and two vectors, the rescale runs out of registers.
_MAX_PIXELS_OF_MULTI_VECTOR_TILES = 10
# Pixels that are not evenly spaced each take a general register for their address.
_MAX_SCATTERED_PIXELS = 8

# Every likely tile divides it.
_LONG_BAND = 840
_TYPICAL_TILES = 4


@dataclass(frozen=True)
class Tiling:
    """A band is `band_rows` output rows. A tile is `pixels[n]` pixels by a block of n vectors."""

    band_rows: int
    channels: Channels
    pixels: dict[int, int]


def choose_tiling(
    isa: Isa,
    dot: Dot,
    output_shape: tuple[int, int, int],
    *,
    bytes_per_row: int,
    weight_bytes: int,
    evenly_spaced: bool,
    groups: int = 1,
    is_interleaved: bool = True,
    band_rows: int | None = None,
    is_tiny: bool = False,
) -> Tiling:
    rows, columns, channel_count = output_shape
    if is_tiny:
        channels = Channels(channel_count, isa.lanes, 1, groups, is_interleaved)
        return Tiling(rows if band_rows is None else band_rows, channels, {1: 1})
    budget = min(max(estimate(weight_bytes), _SMALL_BAND_BYTES), _LARGE_BAND_BYTES)
    most_rows = minimum(maximum(budget // bytes_per_row, ceil_div(2 * _MAX_PIXELS, columns)), rows)
    most_pixels = _MAX_PIXELS if evenly_spaced else _MAX_SCATTERED_PIXELS
    if not is_fixed(rows, columns, bytes_per_row):
        # The band's height follows the sizes, and the tiles are then those for a long band.
        height = even_share(rows, most_rows) if band_rows is None else band_rows
        count = height * columns if is_fixed(height * columns) else _LONG_BAND
        best = {n: _best_tile(isa, dot, count, n, most_pixels) for n in (1, 2, 4)}
        layouts = (Channels(channel_count, isa.lanes, n, groups, is_interleaved) for n in (4, 2, 1))
        channels = min(layouts, key=lambda each: sum(best[width][0] for width in each.widths))
        return Tiling(height, channels, {width: best[width][1] for width in best})
    fewest_bands = -(-rows // most_rows)
    band_sizes = {-(-rows // bands) for bands in range(fewest_bands, fewest_bands + 3)}
    band_sizes |= set(range(most_rows, max(most_rows - _MAX_PIXELS, most_rows // 2), -1))

    candidates = []
    for height in [band_rows] if band_rows else sorted(band_sizes, reverse=True):
        best = {n: _best_tile(isa, dot, height * columns, n, most_pixels) for n in (1, 2, 4)}
        for vectors in (4, 2, 1):
            channels = Channels(channel_count, isa.lanes, vectors, groups, is_interleaved)
            # Each band reads the weights anew, at about the cost of one more pixel.
            band_cost = sum(best[width][0] + width for width in channels.widths)
            tiling = Tiling(height, channels, {width: best[width][1] for width in best})
            candidates.append((-(-rows // height) * band_cost, tiling))
    return min(candidates, key=lambda candidate: candidate[0])[1]


@dataclass(frozen=True)
class Tile:
    """`pixels` pixels from `first` on. It is tile `number` of `count` that share weights."""

    first: Position
    pixels: int
    number: Position
    count: int


def tiles_of(b: Builder, pixels: int, size: int) -> Iterator[Tile]:
    """The last of a fixed number steps back. What free sizes leave over takes smaller tiles."""
    if is_fixed(pixels):
        count = ceil_div(pixels, size)
        for number in b.loop(count):
            yield Tile(least(number * size, pixels - size), size, number, count)
        return
    done = 0
    for each in dict.fromkeys((size, max(size // 2, 1), 1)):
        count = (pixels - done) // each
        for number in b.loop(count):
            # Few pixels wait for their weights, as a lone tile does.
            sharing = (number, _TYPICAL_TILES) if each == size else (0, 1)
            yield Tile(done + number * each, each, *sharing)
        done += count * each


def _best_tile(isa: Isa, dot: Dot, count: int, vectors: int, most: int) -> tuple[float, int]:
    """The cost of one step of depth over `count` pixels, and the pixels in a tile."""
    # Beside the accumulators, the registers hold a step's weights and one pixel's values.
    most = most if vectors == 1 else min(most, _MAX_PIXELS_OF_MULTI_VECTOR_TILES)
    fitting = max((isa.registers - (vectors + 1) * dot.words - dot.temporaries) // vectors, 1)

    def cost(pixels: int) -> float:
        products, loads = pixels * vectors * dot.cost, (pixels + vectors) * dot.words
        step = max(products, loads, isa.accumulators_in_flight, dot.in_flight) + loads / 4 + 0.5
        return -(-count // pixels) * step

    return min((cost(pixels), pixels) for pixels in range(1, min(fitting, most, count) + 1))
