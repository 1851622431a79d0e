"""Writing to a view with out= ends in a RecursionError, as in kornia's RgbToHls."""

import torch


def lightness(image):
    result = torch.empty_like(image)
    light = result[..., 1, :, :]
    torch.add(image[:, 0], image[:, 1], out=light)
    light /= 2
    return result


torch.compile(lightness, dynamic=True)(torch.rand(2, 3, 4, 4))
