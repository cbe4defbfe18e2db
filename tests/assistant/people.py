"""A profile, and what a model might answer about it."""

import json
from datetime import date
from typing import Annotated

import msgspec


class Profile(msgspec.Struct):
    name: str
    age: Annotated[int, msgspec.Meta(ge=0, le=130, description="in years")]
    salary: float | None = None
    born: date | None = None
    vegetarian: bool | None = None
    pets: list[str] = []


def found(quote="", forget=(), **values):
    facts = {name: {"quote": quote, "value": value} for name, value in values.items()}
    return json.dumps({"facts": facts, "forget": [{"quote": quote, "name": name} for name in forget]})
