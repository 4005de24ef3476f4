import io
import json
import shutil
import sys
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

from rnnlg_cuda import Generator, InputError
from rnnlg_cuda.core.sentences import trace_of
from rnnlg_cuda.families.caption import encoders
from rnnlg_cuda.families.caption.images import Picture
from rnnlg_cuda.loading import load_bundle
from tests.support.parity import assert_close
from tests.support.vision import import_timm
from train.families.caption import features
from train.families.caption.corpus import load_album
from train.families.caption.demo import demo_pictures, drawing
from train.families.caption.metrics import caption_figures

SMALL = ("caption", "--fused", "--hidden", 48, "--dropout", 0.05, "--batch-size", 16, "--learning-rate", 0.01)
SCENE, SAID = [("red", "ring", 1, 0), ("blue", "square", 3, 2)], "One red ring above one blue square."


@pytest.fixture(scope="module")
def run(trained):
    return trained(*SMALL, "--epochs", 16, "--coverage", 0)


@pytest.fixture
def table(tmp_path):
    (tmp_path / "album" / "pictures").mkdir(parents=True)
    rows = ["image,text"]
    for picture, text in demo_pictures()[:10]:
        (tmp_path / "album" / "pictures" / picture.name).write_bytes(picture.content)
        rows += [f"pictures/{picture.name},{text}", f"pictures/{picture.name},Two shapes."]
    (path := tmp_path / "album" / "captions.csv").write_text("\n".join(rows))
    return path


def test_it_learns_and_looks_at_what_it_names(run, figures, tmp_path):
    assert figures(run)["bleu"] > 0.8
    drawing(SCENE).save(path := tmp_path / "a.png")
    bundle = load_bundle(run)
    weights = trace_of(
        bundle.networks[0], bundle.family.read(bundle.codec, path), bundle.codec.lexicon.encode(SAID)
    )
    named = weights[[1, 2, 5, 6]]  # the colours and shapes
    assert named[:, [1, 11]].sum(axis=1).mean() > 0.25  # an even spread gives these two cells an eighth


def test_transparent_rotated_grey_and_unreadable_pictures(rnnlg, run, tmp_path):
    image, exif = drawing(SCENE), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    image.resize((96, 96), Image.Resampling.NEAREST).rotate(90).save(
        tmp_path / "turned.jpg", exif=exif, quality=95
    )
    pixels = np.array(image.convert("RGBA"))
    pixels[(pixels == 255).all(axis=2)] = 0
    Image.fromarray(pixels).save(tmp_path / "clear.png")
    grey = drawing([("black", "cross", 0, 1), ("black", "ring", 2, 3)]).convert("L")
    grey.save(tmp_path / "grey.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "clear.png").read_bytes()[:80])
    (tmp_path / "words.jpg").write_text("not a picture")
    names = "turned.jpg", "clear.png", "grey.png", "deep.png", "cut.png", "words.jpg", "absent.png"
    result = rnnlg("generate", run, *(tmp_path / name for name in names), check=False)
    for name, shown in zip(names, (image, image, grey, grey), strict=False):
        found = Picture(name, tmp_path / name).pixels(32).astype(int)
        assert np.abs(found - shown.convert("RGB")).mean() < (3 if name.endswith("jpg") else 1e-9), name
    lines = result.out.splitlines()
    assert [line[:4] for line in lines] == ["One "] * 4 + [""] * 3
    assert result.status == 1 and all(str(tmp_path / name) in result.err for name in names[4:])
    assert Generator.load(run).generate([tmp_path / "clear.png"]) == lines[1:2]


RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    ("name", "levels", "options"),
    [
        ("a.pgm", (RAMP * 257).astype(np.uint16), {}),
        ("a.png", (RAMP * 257).astype(np.uint16), {}),
        ("a.tif", (RAMP * 257).astype(">u2"), {}),
        ("a.tif", (65535 - RAMP * 257).astype(np.uint16), {"tiffinfo": {262: 0}}),  # 0 is white
        ("a.pfm", (RAMP / 255).astype(np.float32), {}),
        *(("a.tif", (RAMP * step).astype(np.float32), {}) for step in (1 / 255, 1, 257, 0.01, 4)),
        ("a.tif", (RAMP / 127.5 - 1).astype(np.float32), {}),
        *(("a.tif", (RAMP * step).astype(np.int32), {}) for step in (1, 257, 1 << 22)),
        ("a.tif", (RAMP * 257 - 32768).astype(np.int32), {}),
    ],
)
def test_a_grey_ramp_is_the_same_at_any_depth(tmp_path, name, levels, options):
    Image.fromarray(levels).save(tmp_path / name, **options)
    assert np.array_equal(Picture(name, tmp_path / name).pixels(16), np.dstack([RAMP] * 3))


def test_a_deep_picture_stays_dark_and_is_white_where_it_has_no_level(tmp_path):
    Image.fromarray(np.array([[0.25, np.nan]] * 2, np.float32)).save(tmp_path / "a.tif")
    Image.fromarray(np.array([[64 * 257, 9]] * 2, np.uint16)).save(tmp_path / "a.png", transparency=9)
    (tmp_path / "a.pgm").write_text("P2 2 2 1023\n256 1023 256 1023")
    for name in ("a.tif", "a.png", "a.pgm"):
        assert Picture(name, tmp_path / name).pixels(2)[0, :, 0].tolist() == [64, 255], name


def test_it_is_evaluated_scored_and_plotted(rnnlg, run, figures, tmp_path):
    assert json.loads(rnnlg("evaluate", run, "--json", "--device", "cpu").out) == figures(run)
    scored = rnnlg("score", run / "test.outputs.jsonl", "--data", "demo", "--task", "caption", "--json")
    assert json.loads(scored.out).items() < figures(run).items()
    rnnlg("plot", run, "--out", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"attention.png", "learning.png"}


def test_it_resumes(resumes_exactly):
    assert resumes_exactly(*SMALL, "--share", 0.1)


def test_a_tables_captions_stay_with_their_picture(table):
    album = load_album(str(table), 1)
    assert [[len(texts) for _, texts in split] for split in album.splits.values()] == [[2] * 8, [2], [2]]
    moved = shutil.copytree(table.parent, table.parent.with_name("moved"))
    assert load_album(str(moved), 1).digest() == album.digest()
    (moved / "pictures" / "3.png").unlink()
    with pytest.raises(InputError, match=r"captions\.csv, line 8: there is no picture .*3\.png"):
        load_album(str(moved), 1)


@pytest.mark.parametrize("packed", [False, True])
def test_flickr8ks_own_layout(table, packed):
    folder = table.parent
    (folder / "text").mkdir()
    lines = [f"{i}.jpg#{k}\tCaption {k} of {i} ." for i in range(10) for k in range(5)]
    (folder / "text" / "Flickr8k.token.txt").write_text("\n".join(lines))
    for split, numbers in {"train": range(6), "dev": [6], "test": [7, 8]}.items():
        (folder / "text" / f"Flickr_8k.{split}Images.txt").write_text("".join(f"{i}.jpg\n" for i in numbers))
    if packed:
        with tarfile.open(folder / "images.tar.gz", "w:gz") as archive:
            archive.add(folder / "pictures", "pictures")
        shutil.rmtree(folder / "pictures")
    album = load_album(str(folder), 1)
    assert list(map(len, album.splits.values())) == [6, 1, 2]
    assert album.test[1].texts == [f"Caption {k} of 8 ." for k in range(5)]
    assert album.test[1].picture.read() == demo_pictures()[8][0].content


def test_bleu_ignores_case_and_punctuation():
    found = caption_figures(
        ["A dog runs on the sand.", "a cat"], [["a dog runs on the grass .", "Sand"], ["A cow"]]
    )
    assert found["bleu_1"] == pytest.approx(7 / 8) and found["mean_length"] == 4


def test_an_encoder_from_a_folder_is_recorded_and_cached(rnnlg, trained, table, tmp_path, monkeypatch):
    timm = import_timm()
    monkeypatch.setattr(features, "cache_folder", lambda: tmp_path / "cache")

    def save(seed):
        torch.manual_seed(seed)
        timm.models.save_for_hf(
            timm.create_model("test_resnet"), tmp_path / "encoder", safe_serialization=True
        )
        encoders._model.cache_clear()

    save(0)
    run = trained(
        *SMALL, "--data", table, "--encoder", tmp_path / "encoder", "--image-size", 64, "--epochs", 1
    )
    encoder = load_bundle(run).codec.encoder
    assert (encoder.name, encoder.size, encoder.side) == (str(tmp_path / "encoder"), 64, 2)
    assert len(list((tmp_path / "cache").rglob("*.safetensors"))) == 10
    with monkeypatch.context() as patch:
        patch.setattr(features, "grid_of", None)
        rnnlg("evaluate", run)
    picture = table.parent / "pictures" / "0.png"
    assert rnnlg("generate", run, picture).out.strip()
    save(1)
    assert rnnlg("generate", run, picture, check=False).fails_with("has other weights")


def test_the_default_encoder_is_the_pretrained_resnet():
    timm = import_timm()
    try:
        encoder = encoders.describe("resnet18.a1_in1k", None)
    except InputError as error:
        pytest.skip(f"needs the model hub: {error}")
    drawing(SCENE).resize((224, 224)).save(file := io.BytesIO(), "png")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1})
    with torch.no_grad():
        expected = model.forward_features(transform(Image.open(file))[None])[0].flatten(1).T
    found = encoders.grid_of(encoder, Picture("a", file.getvalue())).features
    assert_close(found, expected / expected.square().mean().sqrt(), 1e-3)


def test_a_missing_extra_gets_one_line(rnnlg, table, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    encoders._model.cache_clear()
    result = rnnlg("caption", "--data", table, "--out", tmp_path / "run", check=False)
    assert result.fails_with("resnet18.a1_in1k needs timm: pip install 'rnnlg-cuda[caption]'")
