"""Architectures from torchvision, timm, transformers and torchtext."""

from __future__ import annotations

import inspect
import json
import sys
from pathlib import Path
from typing import Any

import torch

from ..protocol import Model
from ..references import UnknownName
from ..watching.names import subclasses
from .subject import Inputs, Subject


def from_torchvision(model: Model, batch_size: int, pretrained: bool) -> Subject:
    from torchvision import models

    if model.target not in models.list_models():
        raise UnknownName("torchvision model", model.target, models.list_models())
    weights = "DEFAULT" if pretrained else None
    module = models.get_model(model.target, weights=weights, **model.config)
    return Subject(module, _images(batch_size, (3, 224, 224)), batch_size)


def from_timm(model: Model, batch_size: int, pretrained: bool) -> Subject:
    import timm

    if Path(model.target).is_dir():
        module = timm.create_model(f"local-dir:{model.target}", pretrained=True)
    elif timm.is_model(model.target) or model.target in timm.models.get_deprecated_models():
        module = timm.create_model(model.target, pretrained=pretrained, **model.config)
    else:
        raise UnknownName("timm model", model.target, timm.list_models())
    config: Any = module.pretrained_cfg
    return Subject(module, _images(batch_size, config["input_size"]), batch_size)


def _images(batch_size: int, shape: tuple[int, ...]) -> Inputs:
    # Each image gets its own contrast and tint: plain noise looks all alike once it is pooled.
    contrast = 0.5 + torch.rand(batch_size, 1, 1, 1)
    tint = 0.5 * torch.randn(batch_size, shape[0], 1, 1)
    return Inputs.of(contrast * torch.randn(batch_size, *shape) + tint)


def from_transformers(model: Model, batch_size: int, pretrained: bool) -> Subject:
    """``target`` is a class name, or a hub name or folder whose config names the class."""
    import transformers

    if model.target.isidentifier() and hasattr(transformers, model.target):
        kind, weights = getattr(transformers, model.target), model.weights
        if pretrained and not weights:
            raise NotImplementedError(f"the suite names no pretrained weights for {model.name}")
        source = kind.config_class
        config = source.from_pretrained(weights) if pretrained else source(**model.config)
    else:
        weights, config = model.target, transformers.AutoConfig.from_pretrained(model.target)
        config.update(model.config)
        kind = getattr(transformers, (config.architectures or ["AutoModel"])[0])
        pretrained = pretrained or any(Path(weights).glob("*.safetensors"))
    _quieten(config)
    config.use_cache = model.config.get("use_cache", False)
    if pretrained:
        module = kind.from_pretrained(weights, config=config)
    else:
        module = getattr(kind, "from_config", kind)(config)
    return Subject(module, Inputs.of(_text_inputs(model, module, batch_size)), batch_size)


def register_outputs() -> None:
    """A class of transformers gives no hidden states until it has built a model in this process."""
    models = sys.modules.get("transformers.modeling_utils")
    if models and isinstance(registry := vars(models).get("_CAN_RECORD_REGISTRY"), dict):
        for kind in subclasses(models.PreTrainedModel):
            dict.setdefault(registry, str(kind), getattr(kind, "_can_record_outputs", None))


def _quieten(config: Any) -> None:
    """Switch off dropout. Layers copy the rates, so this precedes construction."""
    for key, value in json.loads(config.to_json_string(use_diff=False)).items():
        if isinstance(value, float) and {"dropout", "pdrop", "layerdrop"} & set(key.split("_")):
            setattr(config, key, 0.0)


def _text_inputs(model: Model, module: Any, batch_size: int) -> dict[str, torch.Tensor]:
    config = module.config
    text = getattr(config, "text_config", None) or config

    def tokens() -> torch.Tensor:
        # The lowest ids are padding and other special tokens.
        return torch.randint(8, text.vocab_size - 8, (batch_size, model.tokens))

    decoder = {"decoder_input_ids": tokens()} if _has_decoder(module) else {}
    if module.main_input_name == "input_features":
        frames = 2 * config.max_source_positions
        return {"input_features": torch.randn(batch_size, config.num_mel_bins, frames), **decoder}
    if module.main_input_name == "pixel_values":
        side = getattr(config, "image_size", 224)
        return {"pixel_values": _images(batch_size, (3, side, side)).args[0]}
    inputs = {"input_ids": tokens(), **decoder}
    if model.inputs == "labelled_tokens":
        inputs["labels"] = tokens()
    elif model.inputs == "labelled_sequences":
        inputs["labels"] = torch.randint(config.num_labels, (batch_size,))
    elif model.inputs == "tokens_and_images":
        inputs["input_ids"][:, -1] = text.eos_token_id  # where the caption's embedding is read
        side = config.vision_config.image_size
        inputs["pixel_values"] = _images(batch_size, (3, side, side)).args[0]
    return inputs


def _has_decoder(module: Any) -> bool:
    return "decoder_input_ids" in inspect.signature(module.forward).parameters


def from_torchtext(model: Model, batch_size: int, pretrained: bool) -> Subject:
    try:
        from torchtext import models
    except ImportError as error:
        raise NotImplementedError(
            "this torchtext has no models: use --pins pins/torch-2.3"
        ) from error

    bundle = getattr(models, model.target)
    module = bundle.get_model(load_weights=pretrained)
    tokens = torch.randint(8, bundle.encoderConf.vocab_size, (batch_size, model.tokens))
    return Subject(module, Inputs.of(tokens), batch_size)
