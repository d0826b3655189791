"""Small convolutional networks compete on Fashion-MNIST. It needs the `torch` extra, and a download."""

from torch import nn

import compete_env as ce


class ConvNet(nn.Module):
    def __init__(self, channel_count):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, channel_count, 5, stride=2), nn.ReLU()),
            *(nn.Conv2d(channel_count, 2 * channel_count, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(2 * channel_count * 5 * 5, 10)),
        )

    def forward(self, images):  # uint8, of shape (rows, 1, 28, 28)
        return self.layers(images / 255)


def convert_to_images(features):
    """Restore the shape and the dtype of the named data set's flat, scaled pixels."""
    return (255 * features).round().astype("uint8").reshape(-1, 1, 28, 28)


table = ce.load("fashion-mnist").with_test_sample(2000)
test = convert_to_images(table.X_test), table.classes[table.y_test]
data = ce.Dataset(convert_to_images(table.X), table.classes[table.y], test=test, name="Fashion-MNIST")
firms = {
    f"{count} channels": ce.TorchAgent(lambda count=count: ConvNet(count), lr=0.003, retrain_every=16)
    for count in (4, 8, 16)
}
result = ce.compete(data, firms, alpha=4, seed_size=20, seed=0)
result.plot_specialization().savefig("image_networks.png")
print(result, "Saved image_networks.png", sep="\n")
