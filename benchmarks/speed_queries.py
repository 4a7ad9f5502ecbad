"""The table's rows from speed_search.py."""

from speed_search import K, beside_faiss, cold_start, synthetic
from speed_table import timed

_FILES_PER_HOUR = 100


def warm(inputs):
    result = beside_faiss(_index(inputs))
    words = f"{result['rows']:,} synthetic vectors; recall@{K} {result['recall']:.3f}"
    yield timed(words, 1000 * result["ours"], 1000 * result["faiss"], "ms")


def cold(inputs):
    result = cold_start(_index(inputs))
    yield timed(f"a synthetic index of {inputs.hours:,g} hours", result["ours"], result["import_torch"])


def _index(inputs):
    return synthetic(inputs.folder, inputs.model("pretrained"), inputs.hours, round(_FILES_PER_HOUR * inputs.hours))
