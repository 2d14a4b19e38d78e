import csv
import os
import shutil
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from selenium import webdriver

from oneshot_dist.files.storage import Location, s3_requests
from oneshot_dist.formats.model.version import Model
from tests.support.commands import oneshot, sets
from tests.support.patterns import SIZE, pooling_embedder, save_pattern
from tests.support.servers import program, serving

BASE, LOW_SHOT = 21, 10
AWKWARD_NAMES = {0: "=1+1<b>", 1: 'Zoë "Z" Ó, Jr.', 2: "김연아 [#1] 100%"}


def name_of(person):
    return AWKWARD_NAMES.get(person, f"person {person:02d}")


def upload(folder, place):
    for file in Location.of(folder).files():
        (place / file.url.removeprefix(f"{folder}/")).write(Location(file.url).read())


def labelled_shards(folder, people_and_labels):
    """A new photo of each person, ingested under the label given."""
    folder.mkdir(exist_ok=True)
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as stream:
        (rows := csv.writer(stream)).writerow(["path", "person"])
        for number, (person, label) in enumerate(people_and_labels):
            save_pattern(folder / f"{number}.png", person, 50 + number)
            rows.writerow([f"{number}.png", label])
    oneshot("ingest", folder / "labels.csv", "--out", folder / "shards", "--detector", "none", "--size", SIZE)
    return folder / "shards"


@pytest.fixture(scope="session")
def gallery(tmp_path_factory):
    """Pattern people, ingested and trained on 2 workers. Tests must not change it."""
    root = tmp_path_factory.mktemp("gallery")
    for person in range(BASE + LOW_SHOT):
        for photo in range(6 if person < BASE else 1 + person % 2):
            save_pattern(root / "photos" / name_of(person) / f"{photo}.png", person, photo)
    (root / "embedder.onnx").write_bytes(pooling_embedder())
    ingested = oneshot(
        "ingest", root / "photos", "--out", root / "shards", "--detector", "none", "--size", SIZE
    )
    training = [root / "shards", "--embedder", root / "embedder.onnx", *sets(phase_two__steps=40)]
    trained = oneshot("train", *training, "--out", root / "model", "--workers", 2, *sets(device="cpu"))
    return SimpleNamespace(
        root=root,
        shards=root / "shards",
        model=root / "model",
        training=training,
        ingested=ingested,
        trained=trained,
    )


@pytest.fixture
def model(gallery, tmp_path):
    """A copy of the gallery's model and shards, to change."""
    shards = shutil.copytree(gallery.shards, tmp_path / "shards")
    # Other tests' results are recorded in the gallery's model, and are no concern of this copy.
    model = shutil.copytree(gallery.model, tmp_path / "model", ignore=shutil.ignore_patterns("uses"))
    Model.open(Location.of(model)).record_use("shards", Location.of(shards))
    return model


@pytest.fixture(scope="session")
def yunet(assets):
    return assets / "models/face_detection_yunet_2023mar.onnx"


@pytest.fixture(scope="session")
def real(assets, yunet, tmp_path_factory):
    """SFace, taught the first photo of 20 people of LFW. Tests must not change it."""
    root, lfw = tmp_path_factory.mktemp("real"), assets / "data/lfw/photos"
    people = sorted(folder.name for folder in lfw.glob("[AB]*") if len(list(folder.iterdir())) == 4)[:20]
    for name in people:
        (root / "photos" / name).mkdir(parents=True)
        shutil.copy(lfw / name / f"{name}_0001.jpg", root / "photos" / name)
    oneshot("ingest", root / "photos", "--out", root / "shards", "--detector", yunet)
    sface = "--embedder", assets / "models/sface.onnx", *sets(phase_two__steps=20)
    oneshot("train", root / "shards", "--out", root / "model", *sface)
    return SimpleNamespace(
        model=root / "model",
        people=people,
        photo=lambda name, number=2: lfw / name / f"{name}_{number:04d}.jpg",
    )


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    url = os.environ["AWS_ENDPOINT_URL"]
    command = [
        program("minio"),
        "server",
        tmp_path_factory.mktemp("minio"),
        "--address",
        url.removeprefix("http://"),
    ]
    keys = {
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    offline = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    with ExitStack() as running:

        def start():
            running.enter_context(serving(command, f"{url}/minio/health/cluster", **keys, **offline))

        start()
        yield SimpleNamespace(start=start, kill=running.close)


@pytest.fixture
def bucket(minio):
    name = f"test-{uuid.uuid4().hex}"
    s3_requests.request("create_bucket", f"s3://{name}")
    return Location(f"s3://{name}")


@pytest.fixture(params=["local", "s3"])
def anywhere(request, tmp_path):
    return (
        Location.of(tmp_path) if request.param == "local" else request.getfixturevalue("bucket")
    ) / "place"


@pytest.fixture
def browser(tmp_path):
    """Headless Chromium, which saves downloads in `tmp_path` and can look up no host."""
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    for flag in [*flags.split(), "disable-component-update", "host-resolver-rules=MAP * ~NOTFOUND"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # it will not start as root otherwise
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver
