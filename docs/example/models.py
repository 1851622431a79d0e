import torch
from torch import nn


def tiny():
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4)), (torch.randn(8, 16),)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(100, 16), nn.Linear(16, 5)

    def forward(self, tokens):
        return {"scores": self.head(self.embedding(tokens).cumsum(1))}


def tagger():
    return Tagger(), {"tokens": torch.randint(100, (2, 12))}
