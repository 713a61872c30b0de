"""The built-in networks, in plain torch.nn."""

import torch
from torch import Tensor, nn


def conv_bn(cin: int, cout: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(cin, cout, size, stride, size // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(cout))


def classifier(features: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, classes)]


def vgg16(side: int, classes: int, hidden: int) -> nn.Module:
    layers: list[nn.Module] = []
    cin = 3
    for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            layers += [conv_bn(cin, width, 3), nn.ReLU(inplace=True)]
            cin = width
        layers.append(nn.MaxPool2d(2))
    head = [nn.Linear(512 * (side // 32) ** 2, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(hidden, classes))


def mobilenet(classes: int) -> nn.Module:
    stages = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
    layers: list[nn.Module] = [conv_bn(3, 32, 3, 2), nn.ReLU6(inplace=True)]
    cin = 32
    for cout, stride in stages:
        layers += [conv_bn(cin, cin, 3, stride, groups=cin), nn.ReLU6(inplace=True)]
        layers += [conv_bn(cin, cout, 1), nn.ReLU6(inplace=True)]
        cin = cout
    return nn.Sequential(*layers, *classifier(cin, classes))


class Residual(nn.Module):
    def __init__(self, cin: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.cout = width * 4 if bottleneck else width
        if bottleneck:
            body = [conv_bn(cin, width, 1), nn.ReLU(), conv_bn(width, width, 3, stride), nn.ReLU()]
            body.append(conv_bn(width, self.cout, 1))
        else:
            body = [conv_bn(cin, width, 3, stride), nn.ReLU(), conv_bn(width, width, 3)]
        self.body = nn.Sequential(*body)
        self.skip = nn.Identity() if (stride, cin) == (1, self.cout) else conv_bn(cin, self.cout, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet(depths: list[int], bottleneck: bool, classes: int) -> nn.Module:
    layers: list[nn.Module] = [conv_bn(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    cin = 64
    for stage, depth in enumerate(depths):
        for index in range(depth):
            block = Residual(cin, 64 << stage, 2 if stage and not index else 1, bottleneck)
            layers.append(block)
            cin = block.cout
    return nn.Sequential(*layers, *classifier(cin, classes))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(self.norm2(x)))


class Transformer(nn.Module):
    def __init__(self, vocab: int, width: int, heads: int, depth: int, outputs: int, causal: bool) -> None:
        super().__init__()
        self.embed, self.place = nn.Embedding(vocab, width), nn.Parameter(torch.randn(512, width) * 0.02)
        self.blocks = nn.Sequential(*[Block(width, heads, causal) for _ in range(depth)])
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.flatten(self.head(self.blocks(self.embed(tokens) + self.place[: tokens.shape[1]])), 0, 1)


class Recurrent(nn.Module):
    def __init__(self, vocab: int, width: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab, width), nn.Linear(width, vocab)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.flatten(self.head(self.lstm(self.embed(tokens))[0]), 0, 1)
