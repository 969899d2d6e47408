"""Defines the small PyTorch modules that the tests export."""

import torch
import torch.nn.functional as F
from torch import nn


def conv_block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


class UNet(nn.Module):
    """Goes up once with a transposed convolution, and once by resizing to the skip's size."""

    def __init__(self, width=32):
        super().__init__()
        self.down1 = conv_block(3, width)
        self.down2 = conv_block(width, 2 * width)
        self.bottom = conv_block(2 * width, 4 * width)
        self.lift = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.up2 = conv_block(4 * width, 2 * width)
        self.up1 = conv_block(3 * width, width)
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, image):
        fine = self.down1(image)
        coarse = self.down2(F.max_pool2d(fine, 2))
        x = self.bottom(F.max_pool2d(coarse, 2))
        x = self.up2(torch.cat([self.lift(x), coarse], 1))
        x = F.interpolate(x, size=fine.shape[2:], mode="bilinear")
        return self.head(self.up1(torch.cat([x, fine], 1)))


class PaddedUNet(nn.Module):
    """Pads each upsampled image to the size of its skip connection, as many U-Nets do."""

    def __init__(self):
        super().__init__()
        self.down = conv_block(3, 8)
        self.bottom = conv_block(8, 16)
        self.up = conv_block(24, 8)

    def forward(self, image):
        skip = self.down(image)
        x = self.bottom(F.max_pool2d(skip, 2))
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
        x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.up(torch.cat([skip, x], 1))


class Tagger(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.embedding = nn.Embedding(1000, width)
        self.lstm = nn.LSTM(width, width, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(2 * width, 9)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0])


class GruClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(6, 16, num_layers=2, batch_first=True)
        self.head = nn.Linear(16, 3)

    def forward(self, signal):
        steps, last = self.gru(signal)
        return self.head(last[-1]), steps.mean(1)


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 3, stride=2, padding=1),
            nn.GroupNorm(2, 8),
            nn.LeakyReLU(0.2),
            nn.Conv2d(8, 8, 3, stride=2, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(8, affine=True),
            nn.PReLU(8),
            nn.Flatten(),
            nn.Linear(8 * 7 * 7, 16),
            nn.BatchNorm1d(16),
        )
        self.decoder = nn.Sequential(
            nn.Linear(16, 8 * 7 * 7),
            nn.ELU(),
            nn.Unflatten(1, (8, 7, 7)),
            nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1),
            nn.SiLU(),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(4, 1, 3, padding=1),
            nn.Sigmoid(),
        )

    def forward(self, image):
        code = self.encoder(image)
        return self.decoder(code), code


class Encoder(nn.Module):
    """PyTorch's own transformer, which moves the batch to axis 1 and merges it with the heads."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, 0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.head = nn.Linear(32, 5)

    def forward(self, tokens):
        x = self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == 0)
        return self.head(x[:, 0])


class Text(nn.Module):
    """Gives one of transformers' models plain arguments and one plain result."""

    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **self.options)[0]
