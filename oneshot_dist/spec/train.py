"""The settings of `oneshot train`."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from oneshot_dist.spec.base import Device, MetricsSpec, PairPhotos, PathOrUrl, Settings, Share

EmbedderPixels = Annotated[
    Literal["auto", "raw", "signed", "unit", "raw_bgr", "signed_bgr", "unit_bgr"],
    Field(description="The ONNX input: 0 to 255 (raw), -1 to 1 (signed) or 0 to 1 (unit); _bgr means BGR"),
]


class Network(Settings):
    architecture: Literal["resnet18", "resnet34", "iresnet18", "iresnet34", "iresnet50", "iresnet100"] = (
        Field("resnet34", description="The backbone")
    )
    width: PositiveInt = Field(64, description="Channels of the first stage; the standard is 64")
    standardize: bool = Field(
        True, description="Bring each of a ResNet's features to zero mean and unit variance"
    )

    @property
    def dims(self) -> int:
        return 8 * self.width


class Schedule(Settings):
    """The optimiser's settings, which both phases of training have."""

    USUAL_EPOCHS: ClassVar[int]

    epochs: PositiveInt | None = Field(
        None,
        description="Passes over the photos, repeats included; else 30 in phase one and 5 in phase two, "
        "and at least 300 steps",
    )
    steps: PositiveInt | None = Field(None, description="Train for exactly this many steps instead")
    batch_size: int = Field(ge=2, description="Photos a step, over all workers")
    learning_rate: PositiveFloat = Field(description="The peak rate; it warms up, then falls as a cosine")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD momentum")
    weight_decay: NonNegativeFloat = Field(description="SGD weight decay")
    sample_rate: float = Field(1.0, gt=0, le=1, description="The share of the classes in each step's softmax")
    bf16_momentum: bool = Field(False, description="Keep the head's momentum in bf16, to fit more people")
    accumulation: PositiveInt = Field(
        1,
        description="Put each batch through the backbone in this many parts; "
        "phase two uses it only with update_features",
    )

    @model_validator(mode="after")
    def _divides(self) -> Self:
        if self.batch_size % self.accumulation:
            raise ValueError("batch_size must be a multiple of accumulation")
        return self

    def total_steps(self, samples: int) -> int:
        """Returns how many steps to train for, when an epoch has this many samples."""
        passes = -(-(self.epochs or self.USUAL_EPOCHS) * samples // self.batch_size)
        return self.steps or (passes if self.epochs else max(passes, 300))

    def rate_at(self, step: int, steps: int) -> float:
        """Returns the learning rate, which warms up over 5% of the steps and falls as a cosine."""
        warm_up = min(1, (step + 1) / (0.05 * steps))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


class PhaseOne(Schedule):
    """The settings of phase one, which trains the backbone on the base people."""

    USUAL_EPOCHS = 30

    batch_size: int = Field(256, ge=2)
    learning_rate: PositiveFloat = 0.1
    weight_decay: NonNegativeFloat = 5e-4
    skip: bool = Field(False, description="Leave all learning to phase two, which must update the features")
    initial_weights: PathOrUrl | None = Field(
        None, description="imagenet, or a safetensors or PyTorch state dict; else random"
    )
    ccs_weight: NonNegativeFloat = Field(0.1, description="Lambda of the CCS loss; 0 turns it off")
    centre_weight: NonNegativeFloat = Field(0.0, description="Weight of the centre loss")
    sgm_weight: NonNegativeFloat = Field(0.0, description="Weight of the squared gradient magnitude loss")
    margin: Literal["none", "cosface", "arcface", "sphereface"] = Field(
        "none", description="The margin on the target class's logit"
    )
    margin_size: NonNegativeFloat | None = Field(
        None, description="The margin's size; else 0.4 for CosFace, 0.5 for ArcFace, 4 for SphereFace"
    )
    margin_scale: PositiveFloat = Field(
        64.0, description="CosFace and ArcFace logits are this times a cosine"
    )
    augment: bool = Field(True, description="Random mirroring, shifts, turns, zooms and lighting")
    zero_stage: int = Field(1, ge=0, le=3, description="DeepSpeed ZeRO stage")
    compile: bool = Field(True, description="On a GPU, compile the backbone into a CUDA graph")

    @model_validator(mode="after")
    def _losses_agree(self) -> Self:
        if self.sgm_weight and self.margin != "none":
            raise ValueError("sgm_weight is defined for the plain softmax, so margin must be none")
        if self.margin == "sphereface" and self.margin_size not in (None, *range(1, 9)):
            raise ValueError("SphereFace's margin_size is a whole number from 1 to 8")
        return self


class PhaseTwo(Schedule):
    """The settings of phase two, which trains the classifier on everyone."""

    USUAL_EPOCHS = 5

    batch_size: int = Field(256, ge=2)
    learning_rate: PositiveFloat = 0.02
    weight_decay: NonNegativeFloat = 1e-4
    up_weight: NonNegativeFloat = Field(1.0, description="Weight of the UP loss; 0 turns it off")
    shrink_weight: NonNegativeFloat = Field(0.0, description="Weight of the Shrink Norm loss")
    equal_weight: NonNegativeFloat = Field(0.0, description="Weight of the Equal Norm loss")
    oversample: PositiveInt | None = Field(
        None, description="Repeats of each low-shot photo; else enough to match the average base person"
    )
    start: Literal["means", "random"] = Field(
        "means", description="Start class weights at each person's mean feature, or at random"
    )
    update_features: bool = Field(False, description="Go on training the backbone too")
    feature_length: PositiveFloat | None = Field(
        32.0, description="Features are scaled to this length; null leaves them as they are"
    )
    imprint: bool = Field(False, description="Train nothing: each person's weights are their mean feature")


class ClassifierSpec(Settings):
    kind: Literal["mlr", "knn", "hybrid", "ntuple"] = Field("mlr", description="What picks the candidate")
    corrected: bool = Field(True, description="Correct each person for their impostors and number of photos")
    views: bool = Field(True, description="Average mirrored and shifted views into a mean of few photos")
    neighbours: PositiveInt = Field(5, description="Most photos of each person that KNN keeps")
    hybrid_switch: Share = Field(0.9, description="The hybrid asks KNN below this softmax probability")


class NTupleSpec(Settings):
    kind: Literal["continuous", "compiled", "standard"] = Field(
        "continuous", description="The variant of the n-tuple classifier"
    )
    metric: Literal["manhattan", "euclidean"] = Field("manhattan", description="The distance between tuples")
    best_first: bool = Field(
        False, description="On a CPU, skip people who cannot win; the answers are the same"
    )
    tuples: PositiveInt = Field(128, description="m, the number of tuples")
    tuple_size: int = Field(4, ge=1, le=32768, description="n, the values in a tuple")
    vectors: int = Field(5, ge=1, le=64, description="Vectors kept for every person")
    levels: int | None = Field(
        None,
        ge=2,
        le=256,
        description="Levels of each value in a lookup table; else 8 for compiled, 2 for standard",
    )
    table_gib: PositiveFloat = Field(4.0, description="A larger lookup table is refused")


class ThresholdSpec(Settings):
    precision: Share = Field(0.99, description="The share of names that should be right")
    strangers: Share = Field(0.9, description="The share of faces expected to be of nobody enrolled")
    confidence: float = Field(0.95, ge=0.5, lt=1, description="How sure to be of that precision")
    review_precision: Share = Field(0.8, description="The review band reaches down to this precision")
    value: float | None = Field(None, ge=-1, le=1, description="Use this score instead of fitting one")
    hold_out: NonNegativeInt = Field(
        200, description="Base people kept from phase one to fit on; at most a tenth of them"
    )


class VerificationSpec(Settings):
    pairs: PathOrUrl | None = Field(None, description="LFW's pairs.txt or an InsightFace .bin to verify on")
    photos: PairPhotos = None
    steps: PositiveInt = Field(2000, description="Steps between verifications, besides one at the end")


class CheckpointSpec(Settings):
    minutes: PositiveFloat = Field(10.0, description="Time between checkpoints")
    steps: PositiveInt | None = Field(None, description="Checkpoint every this many steps instead")
    restarts: NonNegativeInt = Field(3, description="How often to restart the workers after losing one")
    discard: bool = Field(
        False, description="Throw away an unfinished training with other people or settings"
    )


class TrainSpec(Settings):
    job: Literal["train"] = "train"
    shards: PathOrUrl = Field(description="What ingest wrote")
    out: PathOrUrl = Field(description="The model; each training adds a version")
    embedder: PathOrUrl | None = Field(
        None, description="sface, pixels or an ONNX file, in place of phase one"
    )
    embedder_pixels: EmbedderPixels = "auto"
    workers: PositiveInt | None = Field(None, description="Training workers; else one a GPU, or one")
    max_workers: PositiveInt | None = Field(
        None, description="Use up to this many as the cluster grows and shrinks"
    )
    device: Device = "auto"
    seed: NonNegativeInt = Field(0, description="Seeds every random choice")
    base_photos: int = Field(4, ge=1, description="People with fewer photos than this are low-shot")
    network: Network = Network()
    phase_one: PhaseOne = PhaseOne()
    phase_two: PhaseTwo = PhaseTwo()
    classifier: ClassifierSpec = ClassifierSpec()
    ntuple: NTupleSpec = NTupleSpec()
    threshold: ThresholdSpec = ThresholdSpec()
    verification: VerificationSpec = VerificationSpec()
    checkpoint: CheckpointSpec = CheckpointSpec()
    metrics: MetricsSpec = MetricsSpec()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.embedder and self.phase_two.update_features:
            raise ValueError("phase_two.update_features needs a backbone of our own, not an ONNX embedder")
        if self.phase_one.skip and not self.phase_two.update_features:
            raise ValueError("with phase_one.skip, only phase_two.update_features can train the backbone")
        if self.phase_two.imprint and (self.phase_two.update_features or self.phase_two.start != "means"):
            raise ValueError("phase_two.imprint takes the means as they are, and trains nothing")
        if self.max_workers and self.max_workers < (self.workers or 1):
            raise ValueError("max_workers is less than workers")
        return self
