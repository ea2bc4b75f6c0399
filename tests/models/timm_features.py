"""timm_features.py MODEL FOLDER [CHECKPOINT]: turn FOLDER/pixels.npy into FOLDER/features.npy.

With CHECKPOINT, the model has random weights, which are saved in that folder.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from timm.models._hub import save_for_hf

name, folder, *checkpoint = sys.argv[1:]
pixels = np.load(Path(folder, "pixels.npy"))
options = {"img_size": pixels.shape[1]} if name.startswith("vit") else {}
torch.manual_seed(0)
model = timm.create_model(name, pretrained=not checkpoint, **options)
mean, std = (np.float32(model.pretrained_cfg[key]) for key in ("mean", "std"))
batch = torch.from_numpy((pixels / 255 - mean) / std).permute(0, 3, 1, 2)
with torch.no_grad():
    if checkpoint:
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.5, 1)  # timm starts some at zero, which hides a block.
                module.momentum = 1
        model.train()(batch)
        save_for_hf(model, checkpoint[0], safe_serialization=True)
    if name.startswith("convnext"):  # What retina-convnext keeps of it.
        features = model.eval().stages[:3](model.stem(batch)).amax((2, 3))
    else:
        features = model.eval().forward_head(model.forward_features(batch), pre_logits=True)
np.save(Path(folder, "features.npy"), features.numpy())
