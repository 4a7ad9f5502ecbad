"""A small VGG16 with random weights, named as the real ones are."""

import torch
from safetensors.torch import save_file

from soundsight.evaluation import baselines


def write_vgg16(folder):
    torch.manual_seed(0)
    shapes = {f"features.{n}": (4, 4 if n else 3, 3, 3) for block in baselines._BLOCKS for n in block}
    shapes |= {"pre_logits.fc1": (32, 4, 7, 7), "pre_logits.fc2": (32, 32, 1, 1)}
    weights = {f"{name}.weight": torch.nn.init.kaiming_normal_(torch.empty(shape)) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": torch.zeros(shape[0]) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
