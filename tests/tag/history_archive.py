"""A folder of drawn faces that is refiled at random, and that remembers which picture each file shows."""

import os
import shutil
from itertools import count

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from tests.support.patterns import pattern

_FEWEST_FILES = 6


def _picture_of(person, picture, share):
    """Mixes a person with a share of another pattern, which can bring their score down to the threshold.

    The grain is what makes it this picture and no other. A bare pattern has so little detail that its
    perceptual hash is mostly noise. The embedder averages the grain away.
    """
    mixed = (1 - share) * pattern(person, 50) + share * pattern(1000 + picture, 0)
    grain = np.random.default_rng(picture).normal(0, 35, (*mixed.shape[:2], 1))
    return (mixed + grain).clip(0, 255).astype(np.uint8)


class Archive:
    """Each method that changes files returns a description of what it did."""

    def __init__(self, folder, people, chance):
        self._chance, self._people, self._numbers = chance, people, count(1)
        self.root = folder / "root-0"
        self.pictures = {}  # the number of the picture at each path below the root
        self.new_paths = 0  # how many files the last move or copy put at a new path
        self.favourite = None  # the picture that was last changed
        self._pixels = {}
        self._deleted = []
        for _ in range(2 * _FEWEST_FILES):
            self.add()

    def add(self):
        path = self._unused_path()
        return f"{path}: {self._draw(path)}"

    def move(self):
        path, target = self._some_file(), self._unused_path()
        (self.root / path).rename(self.root / target)
        self.pictures[target], self.new_paths = self.pictures.pop(path), 1
        return f"{path} to {target}"

    def copy(self):
        path, target = self._some_file(), self._unused_path()
        copy = self._chance.choice([shutil.copy, shutil.copy2])
        copy(self.root / path, self.root / target)
        self.pictures[target], self.new_paths = self.pictures[path], 1
        return f"{path} to {target} with {copy.__name__}"

    def rename_folder(self):
        folder, target = self._some_file().partition("/")[0], f"folder-{next(self._numbers)}"
        (self.root / folder).rename(self.root / target)
        inside = [path for path in self.pictures if path.startswith(f"{folder}/")]
        for path in inside:
            self.pictures[target + path.removeprefix(folder)] = self.pictures.pop(path)
        self.new_paths = len(inside)
        return f"{folder} to {target}"

    def re_root(self):
        """Half of the time the files are copied, and so get new dates, as on a move to another disk."""
        target = self.root.with_name(f"root-{next(self._numbers)}")
        if is_copied := self._chance.random() < 0.5:
            shutil.copytree(self.root, target, copy_function=shutil.copy)
            shutil.rmtree(self.root)
        else:
            self.root.rename(target)
        self.root, self.new_paths = target, len(self.pictures)
        return f"{'copied' if is_copied else 'renamed'} to {target.name}"

    def swap(self):
        first = self._some_file()
        second = self._chance.choice(sorted(self.pictures.keys() - {first}))
        for source, target in ((first, "aside"), (second, first), ("aside", second)):
            (self.root / source).rename(self.root / target)
        self.pictures[first], self.pictures[second] = self.pictures[second], self.pictures[first]
        return f"{first} and {second}"

    def save_again(self):
        path = self._some_file()
        image = Image.fromarray(self._pixels[self.pictures[path]])
        if self._chance.random() < 0.5:
            quality = self._chance.randint(95, 99)
            image.save(self.root / path, "JPEG", quality=quality, subsampling=0)
            return f"{path} as a JPEG of quality {quality}"
        caption = PngInfo()
        caption.add_text("Description", f"caption {next(self._numbers)}")
        image.save(self.root / path, "PNG", pnginfo=caption)
        return f"{path} with a caption"

    def replace(self):
        """The file keeps its date, and usually its size, so only its ctime gives the change away."""
        path = self._some_file()
        before = (self.root / path).stat()
        drawn = self._draw(path)
        os.utime(self.root / path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return f"{path}: {drawn}"

    def delete(self):
        if len(self.pictures) <= _FEWEST_FILES:
            return None
        path = self._some_file()
        self._deleted.append((path, self.pictures.pop(path), (self.root / path).read_bytes()))
        (self.root / path).unlink()
        return path

    def bring_back(self):
        if not self._deleted:
            return None
        path, picture, data = self._deleted.pop(self._chance.randrange(len(self._deleted)))
        target = self._chance.choice([path, self._unused_path()])
        (self.root / target).parent.mkdir(exist_ok=True)
        (self.root / target).write_bytes(data)
        self.pictures[target] = self.favourite = picture
        return f"{path} as {target}"

    def _draw(self, path):
        picture, person = next(self._numbers), self._chance.choice(self._people)
        self._pixels[picture] = _picture_of(person, picture, self._chance.uniform(0.3, 0.55))
        self.pictures[path] = picture
        Image.fromarray(self._pixels[picture]).save(self.root / path, "PNG", compress_level=0)
        return f"picture {picture} of pattern {person}"

    def _some_file(self):
        """Often returns a file of the last picture again, since faults hide where changes meet."""
        paths = sorted(self.pictures)
        favourites = [path for path in paths if self.pictures[path] == self.favourite]
        path = self._chance.choice(favourites if favourites and self._chance.random() < 0.6 else paths)
        self.favourite = self.pictures[path]
        return path

    def _unused_path(self):
        number = next(self._numbers)
        folders = sorted({path.partition("/")[0] for path in self.pictures})
        folder = self._chance.choice([*folders, f"folder-{number}"])
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        return f"{folder}/{number}.png"
