"""Reading what the ranks of one launch have written."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from gradaudit.model import dtypes
from gradaudit.model.step_record import VERSION, Piece, RankRecord, file_name
from gradaudit.support.errors import UsageError

_RANK = TypeAdapter(RankRecord)


@dataclass(frozen=True)
class Record:
    folder: Path
    ranks: list[RankRecord]

    @property
    def precision(self) -> str:
        return dtypes.coarsest([rank.precision for rank in self.ranks])

    @property
    def passes(self) -> int:
        return max(rank.passes for rank in self.ranks)

    def start(self, piece: Piece) -> np.ndarray:
        return self._array(piece.start or "", piece)

    def gradient(self, piece: Piece) -> np.ndarray:
        return self._array(piece.gradient, piece) if piece.gradient else np.zeros(piece.shape, np.float32)

    def _array(self, name: str, piece: Piece) -> np.ndarray:
        try:
            return np.load(self.folder / Path(name).name).reshape(piece.shape)
        except (OSError, ValueError, EOFError) as error:
            raise UsageError(f"{self.folder} has lost an array of {piece.name}: {error}") from None


def read(folder: Path, label: str) -> Record:
    ranks = _ranks(folder)
    if refusal := next((rank.refusal for rank in ranks if rank.refusal), None):
        raise UsageError(f"{label} cannot be compared: {refusal}")
    if not _are_all(ranks):
        found = f"has {len(ranks):,} of {ranks[0].ranks:,} ranks" if ranks else "holds no record"
        raise UsageError(f"{folder} {found}; make one with gradaudit compare --record, on each machine of the job")
    return Record(folder, ranks)


def is_complete(folder: Path) -> bool:
    if not (paths := list(folder.glob(file_name("*")))):
        return False
    first = _rank(paths[0])
    return bool(first.refusal) or len(paths) >= first.ranks


def _ranks(folder: Path) -> list[RankRecord]:
    return sorted(map(_rank, folder.glob(file_name("*"))), key=lambda each: each.rank)


def _are_all(ranks: list[RankRecord]) -> bool:
    return bool(ranks) and [each.rank for each in ranks] == list(range(ranks[0].ranks))


def _rank(path: Path) -> RankRecord:
    try:
        data = json.loads(path.read_bytes())
        if data["version"] <= VERSION:
            return _RANK.validate_python(data)
    except (OSError, ValueError, LookupError, TypeError):
        raise UsageError(f"{path} is cut short, or is not a record of gradaudit's") from None
    raise UsageError(f"{path} has version {data['version']}, and this gradaudit reads up to {VERSION}; upgrade it")
