"""The architectures of the ``tiny`` suite that need more than a name and a config to be built."""

from __future__ import annotations

import importlib
from typing import Any

import torch

Case = tuple[Any, tuple[Any, ...]]
_UNET = {"block_out_channels": (8,), "layers_per_block": 1, "norm_num_groups": 2, "sample_size": 8}


def _from_torchvision(name: str, *args: Any, **kwargs: Any) -> Case:
    kind = getattr(importlib.import_module("torchvision.models"), name)
    return kind(*args, **kwargs, num_classes=10), (torch.randn(2, 3, 64, 64),)


def _from_diffusers(name: str, **config: Any) -> Any:
    return getattr(importlib.import_module("diffusers"), name)(**config)


def densenet() -> Case:
    return _from_torchvision("DenseNet", 4, (1, 1), 8)


def mobilenet_v2() -> Case:
    return _from_torchvision("MobileNetV2", inverted_residual_setting=[[2, 16, 2, 2]])


def shufflenet_v2() -> Case:
    return _from_torchvision("ShuffleNetV2", [2, 1, 1], [8, 16, 16, 16, 32])


def swin() -> Case:
    return _from_torchvision("SwinTransformer", [4, 4], 16, [2], [2], [4, 4])


def unet() -> Case:
    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    model = _from_diffusers("UNet2DModel", **_UNET, **blocks, mid_block_type=None)
    return model, (torch.randn(2, 3, 8, 8), torch.tensor([10, 500]))


def conditional_unet() -> Case:
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("UpBlock2D",)}
    sizes = {"cross_attention_dim": 16, "attention_head_dim": 2, "mid_block_type": None}
    model = _from_diffusers("UNet2DConditionModel", **_UNET, **blocks, **sizes)
    return model, (torch.randn(2, 4, 8, 8), torch.tensor([10, 500]), torch.randn(2, 5, 16))


def autoencoder() -> Case:
    return _from_diffusers("AutoencoderKL", **_UNET), (torch.randn(2, 3, 8, 8),)


def dit() -> Case:
    sizes = {"num_attention_heads": 2, "attention_head_dim": 8, "num_layers": 1, "sample_size": 8}
    model = _from_diffusers("DiTTransformer2DModel", **sizes)
    return model, (torch.randn(2, 4, 8, 8), torch.tensor([10, 500]), torch.tensor([3, 7]))
