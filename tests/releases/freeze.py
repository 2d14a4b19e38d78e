"""Makes the fixtures of a release: `python -m tests.releases.freeze FOLDER`, with that release installed.

It works in a bucket, because stored paths are absolute and a bucket's name can be the same on any machine.
AWS_ENDPOINT_URL must name an S3 server that has an empty bucket called `release`.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from oneshot_dist.files.images import encode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.tools.demo.faces import draw_face
from tests.support.commands import command_line, oneshot_process, read_csv, sets
from tests.support.servers import eventually

BUCKET = Location("s3://release")
CROP_SIZE = 24
BASE_PEOPLE, ONE_SHOT_PEOPLE = range(16), range(16, 20)
ADDED, MERGED, MERGED_INTO, ERASED, RENAMED = 30, 17, 16, 3, 4
STRANGERS = range(40, 44)

TRAINING = sets(
    device="cpu",
    network__architecture="resnet18",
    network__width=4,
    phase_one__batch_size=32,
    phase_one__steps=300,
    phase_two__batch_size=32,
    phase_two__steps=20,
    threshold__value=0.82,
)
INTERRUPTED_TRAINING = [*TRAINING, *sets(seed=1, checkpoint__steps=100)]

# Logs and leases name the machine that wrote them, and no later command reads them.
_LEFT_OUT = ("/tensorboard/", "/leases/", "/metrics.prom")


def name_of(person):
    return {0: "=1+1<b>", 1: 'Zoë "Z" Ó, Jr.'}.get(person, f"Person {person}")


def draw(path, person, photo):
    (file := BUCKET / path).write(encode_crop(draw_face(person, photo, CROP_SIZE)))
    return file


def make_models():
    for person in (*BASE_PEOPLE, *ONE_SHOT_PEOPLE):
        for photo in range(6 if person in BASE_PEOPLE else 1):
            # The person who will be merged is the same face under a second name.
            draw(
                f"people/{name_of(person)}/{photo}.jpg",
                MERGED_INTO if person == MERGED else person,
                person + photo,
            )
    oneshot_process(
        "ingest", BUCKET / "people", "--out", BUCKET / "shards", "--detector=none", f"--size={CROP_SIZE}"
    )
    oneshot_process("train", BUCKET / "shards", "--out", BUCKET / "model", *TRAINING)


def make_history(scratch):
    """Runs of tag with changes to the gallery, the corpus and the decisions between them."""
    model, results = BUCKET / "model", BUCKET / "results"

    def tag():
        oneshot_process("tag", model, BUCKET / "archive", "--out", results, *sets(keep_embeddings_days=36500))

    for person in (*range(8), MERGED_INTO, ADDED, *STRANGERS):
        for photo in (100, 101):
            draw(f"archive/{2000 + photo % 2}/{person}.jpg", person, photo)
    (BUCKET / "archive/broken.jpg").write(b"\xff\xd8\xff not a JPEG")
    tag()
    newcomer = draw("newcomer.jpg", ADDED, 0)
    oneshot_process("people", "add", model, newcomer, "--name", name_of(ADDED), "--wikidata", "Q42")
    tag()

    oneshot_process("export", results, "--out", scratch / "tags.csv")
    faces = {row["path"].removeprefix(f"{BUCKET}/archive/"): row for row in read_csv(scratch / "tags.csv")}
    decisions = [
        (faces["2000/2.jpg"]["face_id"], "rejected", faces["2000/2.jpg"]["candidate"]),
        (faces["2000/40.jpg"]["face_id"], "confirmed", name_of(5)),
        (faces["2001/16.jpg"]["face_id"], "confirmed", name_of(MERGED)),
        (faces["2001/3.jpg"]["face_id"], "confirmed", name_of(ERASED)),
    ]
    with (scratch / "decisions.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([("face_id", "decision", "person"), *decisions])
    oneshot_process("review", "import", model, results, scratch / "decisions.csv")

    oneshot_process("people", "merge", model, name_of(MERGED), name_of(MERGED_INTO))
    oneshot_process("people", "rename", model, name_of(RENAMED), "Renamed Person")
    oneshot_process("people", "erase", model, name_of(ERASED), "--yes")
    (BUCKET / "archive/2001/6.jpg").delete()
    draw("archive/2002/7.jpg", 7, 102)
    tag()


def make_onnx_model():
    training = sets(device="cpu", phase_two__steps=20, threshold__value=0.75)
    oneshot_process(
        "train", BUCKET / "shards", "--out", BUCKET / "onnx-model", "--embedder=pixels", *training
    )


def make_checkpoint():
    model = BUCKET / "interrupted-model"
    with subprocess.Popen(
        command_line("train", BUCKET / "shards", "--out", model, *INTERRUPTED_TRAINING)
    ) as run:
        eventually(lambda: list((model / "checkpoints/phase_one/commits").files()), 600)
        run.terminate()


def save_expected(folder):
    """Saves what every later release must give for these fixtures."""
    results = BUCKET / "results"
    last_run = oneshot_process("export", results, "--out", folder / "tags.csv")["run"]
    oneshot_process("export", results, "--out", folder / "tags.jsonl")
    oneshot_process("export", results, "--format", "xmp", "--out", folder / "xmp")
    for since in range(last_run + 1):
        oneshot_process("export", results, "--since", since, "--out", folder / f"since-{since}.jsonl")
    for model in ("model", "onnx-model"):
        printed = {
            "people": oneshot_process("people", "list", BUCKET / model),
            "versions": oneshot_process("model", "list", BUCKET / model),
            "evaluate": oneshot_process("evaluate", BUCKET / model, BUCKET / "shards", *sets(device="cpu")),
        }
        (folder / f"{model}.json").write_text(json.dumps(printed, indent=1) + "\n")


def freeze(folder):
    make_models()
    with tempfile.TemporaryDirectory() as scratch:
        make_history(Path(scratch))
    make_onnx_model()
    make_checkpoint()
    (BUCKET / "people").delete_folder()
    (BUCKET / "newcomer.jpg").delete()
    # Only the last commit counts, and the earlier ones name the machine that held the results.
    for commit in sorted((BUCKET / "results/commits").children(), key=str)[:-1]:
        commit.delete()
    for file in BUCKET.files():
        if not any(part in file.url for part in _LEFT_OUT):
            copy = Location.of(folder / "bucket") / file.url.removeprefix(f"{BUCKET}/")
            copy.write(Location(file.url).read())
    save_expected(folder / "expected")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
