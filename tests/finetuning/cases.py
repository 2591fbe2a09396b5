"""Uses of `io`, `metric` and `vision`, written once for Paddle and for newir.

`python cases.py PATH` runs them in Paddle, and pickles what each gives as a dict of arrays.
"""

import functools
import importlib.util
import pickle
import random
import sys
import warnings
import zlib

import numpy as np

#: Each takes the module, and returns any nest of arrays, tensors, images, numbers and text.
CASES = {}
#: Those whose pixels may change with the release of Pillow or OpenCV, and so are compared only with a live Paddle.
RESAMPLED = {}


def case(function):
    CASES[function.__name__] = function


def squares(pd, count=11):
    class Squares(pd.io.Dataset):
        def __getitem__(self, index):
            return np.full([2], index**2, "float32"), index, {"half": index / 2, "name": f"n{index}"}

        def __len__(self):
            return count

    return Squares()


def stream(pd):
    class Stream(pd.io.IterableDataset):
        def __iter__(self):
            return (np.array([index, -index]) for index in range(7))

    return Stream()


@case
def loaders(pd):
    settings = [{}, {"batch_size": 4, "shuffle": True}, {"batch_size": 4, "drop_last": True}, {"batch_size": None}]
    settings += [{"batch_size": 3, "num_workers": 2}, {"batch_size": 5, "collate_fn": lambda rows: [rows[-1]]}]
    loaders = [pd.io.DataLoader(squares(pd), **each) for each in settings]
    return [[len(loader), [batch for batch in loader()]] for loader in loaders]  # noqa: C416


@case
def streams(pd):
    loaders = [pd.io.DataLoader(stream(pd), batch_size=3, drop_last=drop) for drop in (False, True)]
    loaders.append(pd.io.DataLoader(pd.io.ChainDataset([stream(pd), stream(pd)]), batch_size=5))
    return [[batch for batch in loader] for loader in loaders]  # noqa: C416


@case
def joined_datasets(pd):
    tensors = pd.io.TensorDataset([pd.arange(22).reshape([11, 2]), pd.arange(11)])
    joined = pd.io.ConcatDataset([squares(pd, 3), pd.io.Subset(squares(pd), [9, 4])])
    sizes = [[len(part) for part in pd.io.random_split(tensors, each)] for each in ([0.3, 0.3, 0.4], [4, 7])]
    return pd.io.ComposeDataset([tensors, squares(pd)])[3], [joined[index] for index in range(-5, 5)], sizes


@case
def samplers(pd):
    io, data = pd.io, squares(pd)
    samplers = [io.SequenceSampler(data), io.RandomSampler(data), io.RandomSampler(data, True, 20)]
    samplers += [io.WeightedRandomSampler(np.array([0.1, 0, 3, 1]), 3, replace) for replace in (True, False)]
    samplers.append(io.BatchSampler(sampler=io.RandomSampler(data, num_samples=7), batch_size=3))
    return [[len(each), list(each)] for each in samplers]


@case
def shares_of_ranks(pd):
    samplers = [
        pd.io.DistributedBatchSampler(squares(pd, count), 2, 3, rank, shuffle, drop_last)
        for count in (1, 11, 12, 14)
        for rank in range(3)
        for shuffle, drop_last in ((True, False), (False, True))
    ]
    return [[len(each), list(each), list(each)] for each in samplers]


@case
def accuracies(pd):
    scores = pd.to_tensor(np.random.rand(30, 5).astype("float32"))
    labels = np.random.randint(5, size=30)
    found = [pd.metric.accuracy(scores, pd.to_tensor(labels[:, None]), k) for k in (1, 3)]
    for metric in (pd.metric.Accuracy(), pd.metric.Accuracy((1, 2), "hits")):
        for form in (labels, labels[::-1, None].copy(), np.eye(5, dtype="float32")[labels]):
            found.append(np.float32(metric.update(metric.compute(scores, pd.to_tensor(form)))))
        found += [np.float32(metric.accumulate()), metric.name()]
    return found


@case
def binary_metrics(pd):
    found = []
    for metric in (pd.metric.Precision(), pd.metric.Recall(), pd.metric.Auc(), pd.metric.Auc(num_thresholds=3)):
        found.append(float(metric.accumulate()))
        for _ in range(2):
            chances = np.random.rand(40, 1).round(1).astype("float32")
            preds = np.hstack([1 - chances, chances]) if metric.name() == "auc" else chances
            metric.update(pd.to_tensor(preds), (np.random.rand(40, 1) < chances).astype("int64"))
            found.append(float(metric.accumulate()))
    return found


def classifier(name, size, settings, pd):
    return seeded_result(pd, getattr(pd.vision.models, name)(**settings), [2, 1 if name == "LeNet" else 3, size, size])


@case
def stage_made_by_a_subclass(pd):
    resnet = pd.vision.models.resnet
    model = resnet.ResNet(resnet.BottleneckBlock, 18, width=2, num_classes=0, groups=2)
    model.inplanes = 5
    stages = [model._make_layer(resnet.BottleneckBlock, 32, 2, stride=2, dilate=True) for _ in range(2)]
    return seeded_result(pd, pd.nn.Sequential(*stages), [1, 5, 6, 6])


def seeded_result(pd, model, shape):
    """Each parameter gets values from its key, so the result is Paddle's only if keys, shapes and wiring all are."""
    for key, tensor in model.state_dict().items():
        values = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, tensor.shape)
        if tensor.ndim > 1:
            values *= (4 / np.prod(tensor.shape[1:] if tensor.ndim == 4 else tensor.shape[0])) ** 0.5
        else:
            values = 1 + values / 2 if key.endswith(("weight", "_variance")) else values / 5
        tensor.set_value(values.astype("float32"))
    model.eval()
    image = np.random.randn(*shape).astype("float32")
    return model(pd.to_tensor(image)), " ".join(model.state_dict())


for _name, _size, _settings in [
    ("LeNet", 28, {}),
    ("resnet18", 40, {"num_classes": 7}),
    ("mobilenet_v1", 40, {"scale": 0.25}),
    ("mobilenet_v2", 40, {"scale": 0.35, "num_classes": 0}),
    ("mobilenet_v3_small", 40, {"scale": 0.75, "num_classes": 3}),
    ("mobilenet_v3_large", 40, {"scale": 0.35, "num_classes": 0, "with_pool": False}),
]:
    CASES[_name] = functools.partial(classifier, _name, _size, _settings)

#: Too large to build in every run of the tests.
LARGE = {
    name: functools.partial(classifier, name, 32, settings)
    for name, settings in [
        ("resnet50", {}),
        ("resnext50_32x4d", {"num_classes": 0}),
        ("wide_resnet50_2", {"num_classes": 2}),
        ("vgg11", {"batch_norm": True, "num_classes": 3}),
        ("vgg19", {"num_classes": 0}),
    ]
}


def picture(pd, kind):
    pixels = np.random.randint(256, size=(13, 18, 3), dtype="uint8")
    if kind == "pillow":
        return importlib.import_module("PIL.Image").fromarray(pixels)
    return pd.to_tensor(pixels.transpose(2, 0, 1) / np.float32(255)) if kind == "tensor" else pixels


def transformed(kind, line, pd):
    transform = eval(line, {name: getattr(pd.vision.transforms, name) for name in pd.vision.transforms.__all__})
    return [transform(picture(pd, kind)) for _ in range(4)]


_ALL = "pillow array tensor"
_PIXELS = "pillow array"
for _table, _kinds, _line in [
    (CASES, _PIXELS, "Compose([ToTensor(), Normalize([0.4, 0.5, 0.6], 0.25)])"),
    (CASES, _PIXELS, "Compose([Transpose(), Normalize(127.5, [50, 60, 70])])"),
    (CASES, _PIXELS, "Compose([Normalize([1, 2, 3], 2, 'HWC', to_rgb=True), ToTensor('HWC')])"),
    (CASES, _ALL, "Compose([CenterCrop((8, 11)), RandomHorizontalFlip(), RandomVerticalFlip(0.7)])"),
    (CASES, _ALL, "Compose([Pad((1, 2, 3, 4), padding_mode='reflect'), Pad((2, 1), padding_mode='edge'), Pad(1)])"),
    (CASES, _PIXELS, "Compose([Pad(2, (9, 8, 7)), Pad(3, padding_mode='symmetric')])"),
    (CASES, _ALL, "Compose([RandomCrop(9, padding=2), RandomCrop((12, 10), pad_if_needed=True)])"),
    (CASES, _ALL, "RandomErasing(0.8, value=(1, 0, 1))"),
    (CASES, "array tensor", "ColorJitter(0.4, 0.4)"),
    (CASES, "tensor", "Compose([SaturationTransform(0.5), Resize(9), RandomResizedCrop(5), Grayscale(3)])"),
    (RESAMPLED, _ALL, "Compose([Resize(20), Resize((7, 9), 'nearest'), Resize(11, 'bicubic')])"),
    (RESAMPLED, _ALL, "Compose([RandomResizedCrop((6, 9)), RandomResizedCrop(5, (2, 3))])"),
    (RESAMPLED, _PIXELS, "Compose([RandomRotation(40), RandomRotation((5, 80), 'bilinear', True, fill=(1, 2, 3))])"),
    (RESAMPLED, _PIXELS, "lambda image: [rotate(image, 90, expand=True), rotate(image, 30, 'nearest', True, (3, 4))]"),
    (RESAMPLED, _PIXELS, "Compose([HueTransform(0.4), Grayscale(), Resize(6), ToTensor()])"),
    (RESAMPLED, "pillow", "ColorJitter(0.4, 0.4, 0.4, 0.2)"),
]:
    for _kind in _kinds.split():
        _table[f"{_kind}: {_line}"] = functools.partial(transformed, _kind, _line)

EVERY_CASE = CASES | LARGE | RESAMPLED


def leaves(found, path=""):
    """Each leaf as an array, under its path and its kind."""
    if isinstance(found, (dict, list, tuple)):
        for key, part in found.items() if isinstance(found, dict) else enumerate(found):
            yield from leaves(part, f"{path}/{key}")
    elif isinstance(found, str):
        yield f"{path} {found}", np.zeros(0)
    else:
        yield f"{path} {type(found).__name__}", np.asarray(found)


def record(pd, name):
    random.seed(1)
    np.random.seed(2)
    return dict(leaves(EVERY_CASE[name](pd)))


if __name__ == "__main__":
    import paddle

    warnings.simplefilter("ignore")
    names = [name for name in EVERY_CASE if importlib.util.find_spec("cv2") or not name.startswith("array")]
    with open(sys.argv[1], "wb") as file:
        pickle.dump({name: record(paddle, name) for name in names}, file)
