"""Frame compression: zstd, with a dictionary that is retrained as the policy changes what the screen shows."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import zstandard
from zlib_ng import zlib_ng

from zpdrl.errors import DataLossError
from zpdrl.experience.schema.array_spec import Array

_LEVEL = 3
# This level leaves out Huffman coding, and decodes a fifth faster. It is used where it costs little space.
_FAST_LEVEL, _FAST_GROWTH = -1, 1.08
_DICTIONARY_BYTES = 110 << 10
_FIRST_TRAINING = 256
_USUAL_LIFE, _LONGEST_LIFE = 32_768, 262_144
_SAMPLES, _TRIAL_SAMPLES = 512, 64
_SAMPLE_BYTES = 4 << 20


def checksums(frames: Iterable[bytes | memoryview]) -> Array:
    """Of compressed frames, which are a small part of what zstd's own checksum would have to read."""
    return np.fromiter(map(zlib_ng.crc32, frames), "<u4")


def dictionary_life(frames: int) -> int:
    """The frames that a dictionary serves if it is made after so many.

    A policy changes more slowly as it gets older, and a batch decodes faster when its rows share dictionaries.
    """
    return min(3 * frames + _FIRST_TRAINING, max(_USUAL_LIFE, frames // 8), _LONGEST_LIFE)


class FrameCompressor:
    def __init__(self, frame_size: int) -> None:
        self._frame_size = frame_size
        self._compress: Callable[[bytes], bytes] = zstandard.ZstdCompressor(level=_LEVEL).compress
        self._wanted_samples = min(_SAMPLES, _SAMPLE_BYTES // frame_size)
        self._earlier = 0
        self._start_life(dictionary_life(0))

    def _start_life(self, frames: int) -> None:
        self._life, self._age = frames, 0
        self._stride = max(frames // max(self._wanted_samples, 1), 1)
        self._samples: list[bytes] = []

    @property
    def is_due(self) -> bool:
        return self._age >= self._life

    def compress(self, frame: bytes) -> bytes:
        self._age += 1
        if self._age % self._stride == 0 and len(self._samples) < self._wanted_samples:
            self._samples.append(frame)
        return self._compress(frame)

    def retrain(self) -> bytes:
        """The dictionary that frames use from now on, or nothing if the present one stays."""
        if not self.is_due:
            return b""
        samples: list[bytes | bytearray | memoryview] = list(self._samples)
        self._earlier += self._life
        self._start_life(dictionary_life(self._earlier))
        size = min(_DICTIONARY_BYTES, sum(map(len, samples)) // 16)
        # Segments of a whole frame give fewer and longer matches, which decode faster too.
        segment = min(max(self._frame_size, 2000), size // 4)
        try:
            dictionary = zstandard.train_dictionary(
                size, samples, k=segment, d=8, f=16, accel=4, split_point=1.0, level=_LEVEL
            )
        except zstandard.ZstdError:  # Too few samples, as with very large frames.
            return b""
        small, fast = (self._compressor(dictionary.as_bytes(), level) for level in (_LEVEL, _FAST_LEVEL))
        trial = [bytes(sample) for sample in samples[:: len(samples) // _TRIAL_SAMPLES + 1]]
        small_size, fast_size = (sum(map(len, map(compress, trial))) for compress in (small, fast))
        self._compress = fast if fast_size <= _FAST_GROWTH * small_size else small
        return dictionary.as_bytes()

    def _compressor(self, dictionary: bytes, level: int) -> Callable[[bytes], bytes]:
        parameters = zstandard.ZstdCompressionParameters.from_level(
            level, source_size=self._frame_size, dict_size=len(dictionary), write_dict_id=False
        )
        prepared = zstandard.ZstdCompressionDict(dictionary)
        prepared.precompute_compress(compression_params=parameters)
        return zstandard.ZstdCompressor(dict_data=prepared, compression_params=parameters).compress


class FrameDecompressor:
    def __init__(self, dictionary: bytes) -> None:
        self.dictionary = dictionary
        self._zstd = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(dictionary) if dictionary else None)

    def fill(self, frames: bytes | memoryview, out: Array) -> None:
        """Decodes consecutive frames straight into `out`, in one call."""
        try:
            filled = self._zstd.stream_reader(frames, read_across_frames=True).readinto(out)
        except zstandard.ZstdError as error:
            raise DataLossError(f"Stored frames are damaged ({error}). Record them again.") from None
        if filled != out.nbytes:
            raise DataLossError("Stored frames do not have their field's size. Record them again.")

    def has_sizes(self, frames: Sequence[bytes], decoded_sizes: Sequence[int]) -> bool:
        """Whether each frame is whole and decodes to its expected size. Nothing larger is ever allocated."""
        try:
            for frame, expected in zip(frames, decoded_sizes, strict=True):
                if zstandard.frame_content_size(frame) != expected:
                    return False
                self._zstd.decompress(frame, allow_extra_data=False)
        except zstandard.ZstdError:
            return False
        return True
