"""Writing to a view of a channels-last tensor with out= raises under dynamic shapes."""

import torch


def lightness(image):
    result = torch.empty_like(image)
    light = result[..., 1, :, :]
    torch.add(image[:, 0], image[:, 1], out=light)
    light /= 2
    return result


image = torch.rand(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
torch.compile(lightness, dynamic=True)(image)
