"""Weights that others have published."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import nn

from soundsight.errors import SoundsightError
from soundsight.models.transformer import Weights


def fetch(source: str, file: str) -> Path:
    """A file of a local folder or of a Hugging Face repository. Raises OSError if it cannot be had."""
    if Path(source).is_dir():
        return Path(source, file).resolve(strict=True)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # A copy already here is used without asking the hub, so that work goes on offline and does not wait.
        cached = try_to_load_from_cache(source, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, file))
    except Exception as error:  # the hub passes on the errors of whichever HTTP client it uses
        raise OSError(str(error).strip().partition("\n")[0] or type(error).__name__) from None


class PublishedTrunk(nn.Module):
    """A frozen network whose weights come from `source`."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self.source = source

    def convert(self, published: Weights) -> Weights:
        """The published weights under this module's names."""
        raise NotImplementedError

    def download(self) -> None:
        try:
            with safe_open(fetch(self.source, "model.safetensors"), "pt") as file:
                self.load_state_dict(self.convert({name: file.get_tensor(name) for name in file.keys()}))  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise SoundsightError(
                f"Cannot download the pretrained trunk {self.source} ({error}).\n"
                "Check the connection to huggingface.co, or use --recipe scratch, which downloads nothing."
            ) from None
        except (KeyError, RuntimeError):
            raise SoundsightError(
                f"{self.source} is not the trunk that the recipe describes. Check its sizes."
            ) from None
