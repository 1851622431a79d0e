"""The script of the built-in ``generation`` suite."""

from __future__ import annotations

from typing import Any

import torch

_PROMPT, _NEW_TOKENS = (2, 8), 6


def greedy(model: Any) -> torch.Tensor:
    """Greedy decoding with a static cache. The logits of each step are its call's outputs."""
    prompt = torch.randint(8, model.config.vocab_size, _PROMPT).to(model.device)
    tokens: torch.Tensor = model.eval().generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        min_new_tokens=_NEW_TOKENS,
        max_new_tokens=_NEW_TOKENS,
        pad_token_id=0,
        use_cache=True,
        cache_implementation="static",
        disable_compile=True,  # on a GPU, transformers would compile the eager side too
    )
    return tokens
