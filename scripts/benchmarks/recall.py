"""Recall at 5 on MemoryBank's questions, by keyword and by meaning. The answers' places are model-labelled.

Each day is a session, and each question searches its user's. It counts as recalled if one of the first five messages
belongs to a turn that answers it. The model is the CONVLOG_EMBEDDING_ endpoint, or else a small English one.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import convlog
from benchmarks.harness import Figure, Place
from benchmarks.search import with_vectors
from lib import embedder

_LABELS = json.loads(Path(__file__).with_name("recall_labels.json").read_text())

Question = tuple[str, str, set[tuple[str, int]]]  # its user, its text, and the session and turn of each answer


def load(log: convlog.Log, folder: Path, language: str, users: int) -> list[Question]:
    """Append the conversations, and return the questions that they answer."""
    people = json.loads((folder / f"memory_bank_{language}.json").read_text("utf-8")).values()
    lines = (folder / f"probing_questions_{language}.jsonl").read_text("utf-8").strip().splitlines()
    questions = []
    for user, (person, line, labels) in enumerate(list(zip(people, lines, _LABELS[language], strict=True))[:users]):
        for day, turns in enumerate(person["history"].values()):
            for turn in turns:
                log.session(f"{user}/{day}", user=str(user)).append(
                    {"role": "user", "content": turn["query"]}, {"role": "assistant", "content": turn["response"]}
                )
        [asked] = json.loads(line).values()
        for text, places in zip(asked, labels, strict=True):
            questions += [(str(user), text, {(f"{user}/{day}", turn) for day, turn in places})] if places else []
    return questions


def run(place: Place) -> Iterator[Figure]:
    if not os.environ.get("CONVLOG_CORPUS"):
        print("recall needs CONVLOG_CORPUS, a folder with MemoryBank's files in memory/", file=sys.stderr)
        return
    local = convlog.Embedding(embedder.embed, embedder.MODEL, embedder.DIMENSIONS)
    model = convlog.Embedding.from_environment() if os.environ.get("CONVLOG_EMBEDDING_URL") else local
    with with_vectors(place, model) as store:
        for language, name in {"en": "English", "cn": "Chinese"}.items():
            log = store.for_tenant(language)
            questions = load(log, Path(os.environ["CONVLOG_CORPUS"], "memory"), language, place.scaled(15))
            for table, way in {"search": "keyword", "meaning": "meaning"}.items():
                log.catch_up(table)
                recalled = sum(
                    any(
                        (hit.session, (hit.version - 1) // 2) in answers
                        for hit in log.search(text, user=user, limit=5, using=table)
                    )
                    for user, text, answers in questions
                )
                detail = f"{recalled} of {len(questions)}" + (f", {model.model}" if table == "meaning" else "")
                yield Figure(f"Recall at 5 in {name}, by {way}", 100 * recalled / len(questions), "%", detail=detail)
