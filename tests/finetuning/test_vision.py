"""What `vision` does where Paddle is no guide: folders, refusals, and its few deliberate differences."""

import numpy as np
import pytest
from PIL import Image

import newir
from newir.vision import datasets, models, transforms

PIXELS = np.arange(6 * 8 * 3, dtype="uint8").reshape(6, 8, 3)


def test_a_folder_for_each_class(tmp_path):
    for name, level in {"dog/b.PNG": 1, "dog/puppies/a.png": 2, "cat/c.bmp": 3}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 2), level).save(tmp_path / name)
    (tmp_path / "dog/notes.txt").touch()
    (tmp_path / "dog/._b.PNG").touch()
    labelled = datasets.DatasetFolder(tmp_path, transform=np.asarray)
    assert labelled.classes == ["cat", "dog"]
    assert [(image[0, 0].tolist(), label) for image, label in labelled] == [([3] * 3, 0), ([1] * 3, 1), ([2] * 3, 1)]
    assert [image.size for (image,) in datasets.ImageFolder(tmp_path / "dog")] == [(4, 2), (4, 2)]
    with pytest.raises(newir.OpError, match="no samples"):
        datasets.DatasetFolder(tmp_path / "cat")


@pytest.mark.parametrize("build", [models.resnet18, models.vgg16, models.mobilenet_v2])
def test_no_weights_are_downloaded(build):
    with pytest.raises(newir.UnsupportedError, match=r"downloads nothing.*set_state_dict"):
        build(pretrained=True)


def test_a_classifier_converts_and_saves(tmp_path):
    model, x = models.LeNet().eval(), newir.rand([3, 1, 28, 28])
    newir.jit.save(model, tmp_path / "m", [newir.static.InputSpec([None, 1, 28, 28], name="x")])
    loaded = newir.load_model(tmp_path / "m", options=newir.CompileOptions(backend="reference"))
    np.testing.assert_allclose(loaded.run({"x": x.numpy()})[0], model(x).numpy(), atol=1e-5)


def test_resampling_gives_the_size_asked_for():
    turned = transforms.Compose([transforms.Resize(12), transforms.RandomRotation((90, 90), expand=True)])
    assert turned(PIXELS).shape == (16, 12, 3)
    assert turned(PIXELS[..., :1]).shape == (16, 12, 1)
    assert turned(Image.fromarray(PIXELS).convert("L")).size == (12, 16)


def test_one_fill_value_is_for_every_channel():
    for image in (PIXELS, Image.fromarray(PIXELS)):
        assert np.asarray(transforms.pad(image, 1, 9))[0, 0].tolist() == [9, 9, 9]
        assert np.asarray(transforms.rotate(image, 45, fill=9))[0, 0].tolist() == [9, 9, 9]


def test_the_saturation_of_an_array_changes_by_the_factor_given():
    np.testing.assert_array_equal(transforms.adjust_saturation(PIXELS, 1), PIXELS)
    assert not np.ptp(transforms.adjust_saturation(PIXELS, 0), axis=2).any()


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "I", "F"])
def test_padding_keeps_the_mode_and_the_palette(mode):
    image = Image.fromarray(PIXELS * 5).convert(mode)
    padded = transforms.pad(image, 2, padding_mode="edge")
    assert (padded.mode, padded.getpalette()) == (mode, image.getpalette())
    np.testing.assert_array_equal(np.asarray(padded)[1:-2, 2:-2], np.asarray(image)[[0, *range(6)]])


def test_fields_after_the_image_pass_through():
    image, label = transforms.CenterCrop(2)((PIXELS, 7))
    assert (image.shape, label) == ((2, 2, 3), 7)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: transforms.center_crop(PIXELS, 7), "a crop of 7 pixels"),
        (lambda: transforms.RandomCrop(7)(PIXELS), "pad_if_needed"),
        (lambda: transforms.Normalize([1, 2, 3])(PIXELS), "has 6 channels; see data_format"),
        (lambda: transforms.adjust_brightness(PIXELS / 255, 1.1), "uint8, got float64"),
        (lambda: transforms.resize(PIXELS, 4, "hamming"), "interpolation must be one of"),
        (lambda: transforms.hflip("cat.png"), "got a str"),
        (lambda: transforms.HueTransform(0.7), "from -0.5 to 0.5"),
        (lambda: transforms.Resize(4, keys=["image", "mask"]), "a field of 'mask'"),
        (lambda: transforms.rotate(transforms.to_tensor(PIXELS), 5), "before ToTensor"),
        (lambda: newir.metric.Precision().update([2.5], [1]), "apply a sigmoid"),
    ],
)
def test_a_mistake_is_named(use, message):
    with pytest.raises(newir.Error, match=message):
        use()
