"""The usual fine-tune: timm's ResNet-18, trained on all of a split but its test patients.

python peer.py SPLIT.csv OUT.csv [--also MANIFEST.csv ALSO.csv]
"""

import argparse

import pandas as pd
import timm
import torch
from PIL import Image
from torchvision.transforms import v2

SIZE, EPOCHS, BATCH, RATE = 224, 8, 32, 1e-3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DECODE = v2.Compose([v2.Resize((256, 256)), v2.PILToTensor()])
AUGMENT = v2.Compose(
    [
        v2.RandomResizedCrop(SIZE, scale=(0.7, 1)),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(brightness=0.3, contrast=0.3),
    ]
)
NORMALISE = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)


def decode(table):
    return torch.stack([DECODE(Image.open(path).convert("RGB")) for path in table["path"]])


def network_input(pixels):
    return NORMALISE(pixels.to(DEVICE) / 255).contiguous(memory_format=torch.channels_last)


def train(table, classes):
    pixels, labels = decode(table), torch.tensor(pd.Index(classes).get_indexer(table["label"]))
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    network.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    steps = len(table) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=EPOCHS * steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(table)).split(BATCH)[:steps]:
            batch = network_input(torch.stack([AUGMENT(image) for image in pixels[rows]]))
            loss = torch.nn.functional.cross_entropy(network(batch), labels[rows].to(DEVICE))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
    return network.eval()


@torch.inference_mode()
def predict(network, table, classes):
    batches = v2.Resize(SIZE)(decode(table)).split(BATCH)
    scores = torch.cat([network(network_input(batch)) for batch in batches]).softmax(1).cpu()
    columns = {f"p_{name}": scores[:, index].numpy() for index, name in enumerate(classes)}
    return table[["path", "patient", "label", "fold"]].assign(**columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split")
    parser.add_argument("out")
    parser.add_argument("--also", nargs=2, help="a further manifest, and where its table goes")
    args = parser.parse_args()
    torch.manual_seed(0)
    table = pd.read_csv(args.split, dtype=str)
    classes, is_test = sorted(set(table["label"])), table["split"] == "test"
    network = train(table[~is_test], classes)
    predict(network, table[is_test], classes).to_csv(args.out, index=False)
    if args.also:
        further = predict(network, pd.read_csv(args.also[0], dtype=str), classes)
        further.to_csv(args.also[1], index=False)


if __name__ == "__main__":
    main()
