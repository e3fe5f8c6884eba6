"""Train a small 3D U-Net of Torch7 layers to find a ball in a noisy volume.

The convolutions and the pooling run on `--device`. ReLU, the skip connection and the loss are
NumPy, to show every step of the backward pass; on a GPU that costs a copy each way per layer.
"""

import argparse

import numpy as np

import pycudnn
from pycudnn import nn

WIDTH = 4  # planes at full resolution


class UNet:
    """encode -> pool -> middle -> up, joined with encode's output -> decode -> head."""

    def __init__(self, device):
        self.device = device
        same = {"padT": 1, "padW": 1, "padH": 1}
        self.encode = nn.VolumetricConvolution(1, WIDTH, 3, 3, 3, **same)
        self.pool = nn.VolumetricMaxPooling(2, 2, 2)
        self.middle = nn.VolumetricConvolution(WIDTH, 2 * WIDTH, 3, 3, 3, **same)
        self.up = nn.VolumetricFullConvolution(2 * WIDTH, WIDTH, 2, 2, 2, 2, 2, 2)
        self.decode = nn.VolumetricConvolution(2 * WIDTH, WIDTH, 3, 3, 3, **same)
        self.head = nn.VolumetricConvolution(WIDTH, 1, 1, 1, 1)
        self.layers = [self.encode, self.pool, self.middle, self.up, self.decode, self.head]
        self.inputs = {}
        if device == "cuda":
            for layer in self.layers:
                layer.cuda()

    def forward(self, volumes):
        skip = self._through(self.encode, volumes).clip(0)
        deep = self._through(self.middle, self._through(self.pool, skip)).clip(0)
        joined = np.concatenate([skip, self._through(self.up, deep)], axis=1)
        return self._through(self.head, self._through(self.decode, joined).clip(0))

    def backward(self, gradient):
        for layer in self.layers:
            layer.zeroGradParameters()
        gradient = self._back(self.head, gradient)
        to_skip, to_up = np.split(self._back(self.decode, gradient, relu=True), 2, axis=1)
        gradient = self._back(self.middle, self._back(self.up, to_up), relu=True)
        self._back(self.encode, to_skip + self._back(self.pool, gradient), relu=True)

    def place(self, array):
        return pycudnn.to_device(array) if self.device == "cuda" else array

    def _through(self, layer, input):
        self.inputs[layer] = self.place(input)
        return host(layer.forward(self.inputs[layer]))

    def _back(self, layer, gradient, relu=False):
        if relu:
            gradient = gradient * (host(layer.output) > 0)
        return host(layer.backward(self.inputs[layer], self.place(gradient)))


def host(array):
    return array if isinstance(array, np.ndarray) else array.numpy()


def balls(rng, count, size):
    """Noisy volumes, each with one bright ball, and the masks of the balls."""
    centres = rng.uniform(0.3, 0.7, (count, 3, 1, 1, 1)) * size
    distance = np.linalg.norm(np.indices([size] * 3) - centres, axis=1, keepdims=True)
    masks = distance < 0.33 * size
    volumes = masks + rng.normal(0, 0.7, masks.shape)
    return volumes.astype(np.float32), masks.astype(np.float32)


def cross_entropy(logits, masks):
    """The mean loss, and its gradient."""
    loss = np.mean(np.logaddexp(0, logits) - masks * logits)
    return float(loss), ((1 + np.tanh(logits / 2)) / 2 - masks) / masks.size


def check_gradients(net, rng, step=1e-7):
    """The worst relative gap between a gradient and the loss's slope, in a random direction."""
    for layer in net.layers:
        layer.double()
    volumes, masks = (array.astype(np.float64) for array in balls(rng, 2, 6))
    net.backward(cross_entropy(net.forward(volumes), masks)[1])
    worst = 0.0
    for layer in net.layers:
        for name, gradient in zip(("weight", "bias"), layer.parameters()[1], strict=False):
            original = getattr(layer, name)
            direction = rng.standard_normal(original.shape)
            losses = []
            for sign in (1, -1):
                setattr(layer, name, net.place(host(original) + sign * step * direction))
                losses.append(cross_entropy(net.forward(volumes), masks)[0])
            setattr(layer, name, original)
            slope = (losses[0] - losses[1]) / (2 * step)
            gap = abs(slope - np.vdot(host(gradient), direction))
            worst = max(worst, gap / np.linalg.norm(host(gradient)))
    for layer in net.layers:
        layer.float()
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--size", type=int, default=16, help="of a volume's side; even")
    options = parser.parse_args()
    if options.size < 2 or options.size % 2:
        parser.error("--size must be even and at least 2")

    np.random.seed(0)  # for the layers' first weights
    rng = np.random.default_rng(0)
    net = UNet(options.device)
    print(*net.layers, sep="\n")
    gap = check_gradients(net, rng)
    print(f"gradients differ from finite differences by {gap:.1e}")
    if not gap < 1e-5:
        raise SystemExit("the gradients are wrong")

    unseen, truth = balls(rng, 4, options.size)
    before, _ = cross_entropy(net.forward(unseen), truth)
    for step in range(1, options.steps + 1):
        volumes, masks = balls(rng, 2, options.size)
        loss, gradient = cross_entropy(net.forward(volumes), masks)
        net.backward(gradient)
        rate = 0.4 * (1 - (step - 1) / options.steps)  # small last steps settle the weights
        for layer in net.layers:
            layer.updateParameters(rate)
        if step % 10 == 0:
            print(f"step {step:4}: loss {loss:.3f}")

    logits = net.forward(unseen)
    after, _ = cross_entropy(logits, truth)
    dice = 2 * truth[logits > 0].sum() / (truth.sum() + (logits > 0).sum())
    print(f"on unseen volumes: loss {before:.3f} -> {after:.3f}, Dice {dice:.2f}")


if __name__ == "__main__":
    main()
