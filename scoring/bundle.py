"""The bundle: a manifest, XGBoost's own model file and the encoders as plain arrays. No pickle."""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from features.catalog import Catalog, fingerprint
from features.clock import DAY
from features.encoders import EncoderTable, Feature
from features.errors import BadInput
from features.labels import USUAL_DELAY
from features.profile import READING, Profile, Schema
from scoring.decision import Calibration, Policy
from scoring.drift import Reference
from scoring.usual import Usual

FORMAT = 2
READABLE = (1, FORMAT)
MANIFEST, MODEL, ENCODERS = "manifest.json", "model.ubj", "encoders.npz"
FILES = (MANIFEST, MODEL, ENCODERS)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str = ""
    """A hash of everything else in the bundle. `seal` fills it in, with the checksums and libraries."""
    profile: Profile
    fingerprint: str = ""
    columns: tuple[str, ...]
    """The training file's columns that the features need, so that a file to score must have."""
    other_columns: tuple[str, ...] = ()
    """The rest of the training file's, which rules may name."""
    features: tuple[Feature, ...]
    """In the model's order, the most important first. With none, there is no model."""
    calibration: Calibration
    policy: Policy
    label_delay: float | None
    """Seconds, or None if the model uses no labels."""
    metrics: dict[str, Any] = {}
    libraries: dict[str, str] = {}
    checksums: dict[str, str] = {}
    usual: dict[str, Usual] = {}
    """By source, for reasons."""
    reference: Reference | None = None
    """What `model drift` holds live traffic against."""

    @property
    def has_model(self) -> bool:
        return bool(self.features)

    @property
    def schema(self) -> Schema:
        return self.profile.schema(self.columns)

    @property
    def training_span(self) -> tuple[float, float] | None:
        """The seconds from the first day that trained the model to the end of the last one."""
        if not (period := self.metrics.get("train")):
            return None
        first, last = (self.profile.clock.day(period[end]) for end in ("first", "last"))
        return first * DAY, (last + 1) * DAY

    def uses(self, kind: type) -> bool:
        """Whether any feature comes from a family of this kind."""
        behind = Catalog(self.profile, self.schema).families_behind
        return any(isinstance(family, kind) for f in self.features for family in behind(f.sources[0]))


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: Mapping[str, bytes]

    @property
    def tables(self) -> dict[str, EncoderTable]:
        with np.load(io.BytesIO(self.files[ENCODERS]), allow_pickle=False) as arrays:
            return {
                f.name: arrays[str(at)] for at, f in enumerate(self.manifest.features) if f.kind != "value"
            }

    def write(self, folder: Path) -> None:
        folder.mkdir()
        for name, content in self.files.items():
            (folder / name).write_bytes(content)


def seal(
    manifest: Manifest, model: bytes, tables: Mapping[str, EncoderTable], xgboost_version: str
) -> Bundle:
    """`model` is `Booster.save_raw("ubj")`, and `tables` holds the encoders by feature name."""
    encoders = io.BytesIO()
    arrays: dict[str, Any] = {
        str(at): tables[f.name] for at, f in enumerate(manifest.features) if f.kind != "value"
    }
    np.savez_compressed(encoders, **arrays)
    files = {MODEL: bytes(model), ENCODERS: encoders.getvalue()}
    manifest = msgspec.structs.replace(
        manifest,
        fingerprint=fingerprint(manifest.profile),
        libraries={"fraudline": version("fraudline"), "numpy": np.__version__, "xgboost": xgboost_version},
        checksums={name: _sha256(content) for name, content in files.items()},
    )
    document = msgspec.json.decode(msgspec.json.encode(manifest))
    document["id"] = _content_id(document)
    return open_files(
        files | {MANIFEST: msgspec.json.format(msgspec.json.encode(document))}, "The new bundle"
    )


def without_model(profile: Profile) -> Bundle:
    """It keeps history, signals and known fraud, for rules to read and for the first model."""
    manifest = Manifest(
        profile=profile,
        columns=(),
        features=(),
        calibration=Calibration(),
        policy=Policy(1.0),
        label_delay=USUAL_DELAY,
    )
    return seal(manifest, b"", {}, "")


def with_profile(bundle: Bundle, profile: Profile) -> Bundle:
    """The same model, under a profile that differs only in what needs no training. Raises BadInput."""
    manifest, trained = bundle.manifest, bundle.manifest.profile
    if profile == trained or not manifest.has_model:
        return bundle if profile == trained else without_model(profile)
    before, after = trained.definitions, profile.definitions
    differing = [
        name
        for name in Profile.__struct_fields__
        if name not in ("derived", "signals", "numeric", "ignored", *READING)
        and getattr(profile, name) != getattr(trained, name)
    ]
    for source in (source for feature in manifest.features for source in feature.sources):
        if source in before.leaves:
            differing += [source] * (
                source not in after.leaves or after.digest(source) != before.digest(source)
            )
    kinds = (
        (name, [(own.is_text(name), own.is_input(name)) for own in (trained, profile)])
        for name in manifest.columns
    )
    differing += [name for name, (old, new) in kinds if old != new or name in after.leaves]
    if fingerprint(profile) != manifest.fingerprint:
        differing.append("its keys or identity columns")
    if differing:
        raise BadInput(
            f"The profile differs from that of model {manifest.id} in {differing[0]}. Without training "
            "again, it can only change how values are written, add derived columns and signals, or drop "
            "those that the model does not read."
        )
    if manifest.other_columns:
        declared = *profile.identity, *profile.numeric, *profile.ignored
        after.check_columns([*manifest.columns, *manifest.other_columns, *declared], "the training file")
    changed = msgspec.structs.replace(manifest, profile=profile)
    return seal(changed, bundle.files[MODEL], bundle.tables, manifest.libraries["xgboost"])


def load_bundle(folder: Path) -> Bundle:
    if not (folder / MANIFEST).is_file():
        raise BadInput(f"{folder} is not a bundle: it has no {MANIFEST}. `fraudline train --out` makes one.")
    try:
        return open_files({name: (folder / name).read_bytes() for name in FILES}, f"Bundle {folder}")
    except OSError as error:
        raise BadInput(f"Bundle {folder} is damaged: {error.filename}: {error.strerror}.") from None


def open_files(files: Mapping[str, bytes], name: str) -> Bundle:
    """Checks the format, the checksums and the secret key. Raises BadInput that starts with `name`."""
    cure = "Copy it again, or train it again."
    try:
        document = msgspec.json.decode(files.get(MANIFEST, b""), type=dict[str, Any])
        if document.get("format") not in READABLE:
            raise BadInput(
                f"{name} has format version {document.get('format')}, and this fraudline reads "
                f"up to version {FORMAT}. "
                "Upgrade fraudline, or train it again."
            )
        manifest = msgspec.convert(document, Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadInput(f"{name} is damaged: {MANIFEST}: {error}. {cure}") from None
    if manifest.id != _content_id(document):
        raise BadInput(f"{name} is damaged: {MANIFEST} does not match its content id. {cure}")
    for file, checksum in manifest.checksums.items():
        if _sha256(files.get(file, b"")) != checksum:
            raise BadInput(f"{name} is damaged: {file} does not match its checksum. {cure}")
    if manifest.fingerprint != fingerprint(manifest.profile):
        raise BadInput(f"{name} was made with another FRAUDLINE_SECRET_KEY. Set the same key here.")
    return Bundle(manifest, files)


def _content_id(document: dict[str, Any]) -> str:
    return _sha256(msgspec.json.encode(document | {"id": ""}))[:12]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
